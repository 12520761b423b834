-- Executions that have failed, where the database refused to store their end. A row goes once the journal has the end.
CREATE TABLE holdfast_unrecorded_failures (
    execution BYTEA NOT NULL PRIMARY KEY,
    thread    BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position  BIGINT NOT NULL, -- of its request
    error     TEXT NOT NULL    -- JSON
);
CREATE INDEX holdfast_unrecorded_failures_thread ON holdfast_unrecorded_failures (thread, position);
