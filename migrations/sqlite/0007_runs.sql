-- A run is a stretch of an execution, from its request or a resume to the next pause or the end. Its status is read
-- from the journal. The first run of an execution has the execution's id.
CREATE TABLE holdfast_runs (
    thread     BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position   BIGINT NOT NULL,            -- of its first entry
    id         BLOB NOT NULL UNIQUE,
    execution  BLOB NOT NULL,
    labels     TEXT NOT NULL DEFAULT '{}', -- what a face keeps with it
    temporary  BIGINT NOT NULL DEFAULT 0,  -- whether the thread goes after it
    created_at BIGINT NOT NULL,
    PRIMARY KEY (thread, position)
);
CREATE INDEX holdfast_runs_temporary ON holdfast_runs (thread) WHERE temporary = 1;

INSERT INTO holdfast_runs (thread, position, id, execution, created_at)
SELECT thread, requested_at, id, id, created_at FROM holdfast_executions;

-- Each earlier resume began a run too. A fork's journal names executions that are another thread's.
INSERT INTO holdfast_runs (thread, position, id, execution, created_at)
SELECT j.thread, j.position, randomblob(16), e.id, j.at
FROM holdfast_journal j JOIN holdfast_executions e ON e.id = j.execution AND e.thread = j.thread
WHERE j.kind = 'decided';
