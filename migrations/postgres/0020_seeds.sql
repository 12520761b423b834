-- The files that a workspace's source and `setup` gave one thread, for later threads to begin from. All their chunks are
-- in the sets that `thread` has up to `position`.
CREATE TABLE holdfast_seeds (
    key      BYTEA PRIMARY KEY, -- a digest of all that the files follow from
    thread   BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position BIGINT NOT NULL,
    page     BYTEA             -- as in holdfast_file_roots
);
CREATE INDEX holdfast_seeds_by_thread ON holdfast_seeds (thread);
