-- A thread's files at a position are the last root at or before it, and then the rows of holdfast_files after that
-- root's `base`. A thread without a root begins with no files.
CREATE TABLE holdfast_file_roots (
    thread   BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position BIGINT NOT NULL,
    base     BIGINT NOT NULL,
    page     BLOB, -- the chunk that lists the mounts' folders, or NULL if there is none
    PRIMARY KEY (thread, position)
) WITHOUT ROWID;

-- The sets of chunks that a thread needs from a position on. A set's key is negative, and stands for a thread's in
-- holdfast_chunk_users. A thread cannot be deleted before it has released its sets.
CREATE TABLE holdfast_chunk_sets (
    thread   BIGINT NOT NULL REFERENCES holdfast_threads,
    key      BIGINT NOT NULL,
    position BIGINT NOT NULL,
    PRIMARY KEY (thread, key)
) WITHOUT ROWID;
CREATE INDEX holdfast_chunk_sets_by_key ON holdfast_chunk_sets (key, thread);

DELETE FROM holdfast_folds WHERE kind = 'files';
