-- A cache of what a thread's journal, or its file rows, amount to at a position. Any row may be deleted.
CREATE TABLE holdfast_folds (
    thread   BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    kind     TEXT NOT NULL,   -- state or files
    version  BIGINT NOT NULL, -- of the code that made it; any other ignores it
    position BIGINT NOT NULL,
    data     BLOB NOT NULL,   -- JSON in a zstd frame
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
    GENERATED ALWAYS AS (CASE WHEN lease_node IS NULL THEN updated_at END) VIRTUAL;
CREATE INDEX holdfast_threads_by_rest ON holdfast_threads (owner, rested_at, key) WHERE rested_at IS NOT NULL;
