-- What each `files_changed` entry of a journal changed. A thread's files are these rows, applied in order.
CREATE TABLE holdfast_files (
    thread   BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position BIGINT NOT NULL,
    ordinal  BIGINT NOT NULL,
    path     BLOB NOT NULL,
    kind     TEXT NOT NULL, -- file, folder, link or removed
    mode     BIGINT NOT NULL,
    modified BIGINT NOT NULL, -- in nanoseconds
    size     BIGINT NOT NULL,
    data     BLOB NOT NULL, -- a file's chunk ids, end to end, or a link's target
    PRIMARY KEY (thread, position, ordinal)
);

-- Pieces of files, shared by all threads. `id` is the BLAKE3 hash of the piece, and `data` is it as a zstd frame.
CREATE TABLE holdfast_chunks (
    id   BLOB PRIMARY KEY,
    data BLOB NOT NULL
);

-- Who needs a chunk. A deleted thread's rows stay until its trash is emptied, a batch at a time.
CREATE TABLE holdfast_chunk_users (
    thread BIGINT NOT NULL,
    chunk  BLOB NOT NULL REFERENCES holdfast_chunks,
    PRIMARY KEY (thread, chunk)
) WITHOUT ROWID;
CREATE INDEX holdfast_chunk_users_by_chunk ON holdfast_chunk_users (chunk);
