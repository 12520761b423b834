-- Who may decide on each paused execution: one row for its owner, and two for a group. The rows are written with the pause.
CREATE TABLE holdfast_inbox (
    thread    BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    execution BLOB NOT NULL,
    decider   TEXT NOT NULL, -- user:NAME, group:NAME, or tenant:DIGEST:GROUP
    owner     TEXT NOT NULL,
    paused_at BIGINT NOT NULL,
    PRIMARY KEY (thread, execution, decider)
);

-- The list of statuses lets the index of unfinished executions be used.
INSERT INTO holdfast_inbox (thread, execution, decider, owner, paused_at)
SELECT thread, id, 'user:' || owner, owner, updated_at FROM holdfast_executions
WHERE status IN ('queued', 'running', 'interrupted') AND status = 'interrupted';

CREATE INDEX holdfast_inbox_by_decider ON holdfast_inbox (decider, paused_at, thread, owner, execution);
