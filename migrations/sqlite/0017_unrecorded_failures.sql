-- The error of an execution, as JSON, where the database refused to store its end in the journal.
ALTER TABLE holdfast_executions ADD COLUMN unrecorded_failure TEXT;
