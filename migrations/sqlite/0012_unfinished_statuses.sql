-- With the status, so that it is read and counted from the index alone.
DROP INDEX holdfast_executions_unfinished;
CREATE INDEX holdfast_executions_unfinished ON holdfast_executions (thread, key, status)
    WHERE status IN ('queued', 'running', 'interrupted');
