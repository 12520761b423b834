-- MCP calls that a node keeps open while their user is asked. The thread may go on at another node, so the answer and the
-- outcome pass through the row.
CREATE TABLE holdfast_held_calls (
    id         BLOB NOT NULL PRIMARY KEY,
    thread     BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    execution  BLOB NOT NULL,
    held_until BIGINT NOT NULL, -- by the database's clock; after it, the node counts as dead
    answer     TEXT,
    report     TEXT
);
CREATE INDEX holdfast_held_calls_by_thread ON holdfast_held_calls (thread);
