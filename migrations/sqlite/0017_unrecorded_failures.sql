-- The error of an execution, as JSON, where the database refused to store its end in the journal.
ALTER TABLE holdfast_executions ADD COLUMN unrecorded_failure TEXT;
CREATE INDEX holdfast_executions_unrecorded ON holdfast_executions (thread) WHERE unrecorded_failure IS NOT NULL;
