-- A cache of what a thread's journal, or its file rows, amount to at a position. Any row may be deleted.
CREATE TABLE holdfast_folds (
    thread   BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    kind     TEXT NOT NULL,   -- state or files
    version  BIGINT NOT NULL, -- of the code that made it; any other ignores it
    position BIGINT NOT NULL,
    data     BYTEA NOT NULL,  -- JSON in a zstd frame
    PRIMARY KEY (thread, kind)
);

-- The queue, a lane for each agent and user, so that its front is found without reading the rest.
DROP INDEX holdfast_threads_due;
CREATE INDEX holdfast_threads_waiting ON holdfast_threads (runner, due, owner, lease_until, key)
    WHERE due IS NOT NULL AND lease_node IS NULL;
CREATE INDEX holdfast_threads_held ON holdfast_threads (key) WHERE lease_node IS NOT NULL;
CREATE INDEX holdfast_threads_closing ON holdfast_threads (due) WHERE due = '';

-- An index on updated_at itself would be written at every step.
ALTER TABLE holdfast_threads ADD COLUMN rested_at BIGINT
    GENERATED ALWAYS AS (CASE WHEN lease_node IS NULL THEN updated_at END) STORED;
CREATE INDEX holdfast_threads_by_rest ON holdfast_threads (owner, rested_at, key) WHERE rested_at IS NOT NULL;

-- With the status, so that it is read and counted from the index alone.
DROP INDEX holdfast_executions_unfinished;
CREATE INDEX holdfast_executions_unfinished ON holdfast_executions (thread, key, status)
    WHERE status IN ('queued', 'running', 'interrupted');

-- By agent, so that a server never reads those of an agent that it lacks.
DROP INDEX holdfast_schedules_due;
CREATE INDEX holdfast_schedules_due ON holdfast_schedules (agent, next_at) WHERE next_at IS NOT NULL;
