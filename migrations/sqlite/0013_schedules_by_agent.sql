-- By agent, so that a server never reads those of an agent that it lacks.
DROP INDEX holdfast_schedules_due;
CREATE INDEX holdfast_schedules_due ON holdfast_schedules (agent, next_at) WHERE next_at IS NOT NULL;
