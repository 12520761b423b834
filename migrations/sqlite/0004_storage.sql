-- With an `upload`, a chunk is the bucket's object of that id and upload, and its `data` is empty.
ALTER TABLE holdfast_chunks ADD COLUMN upload BIGINT;
CREATE INDEX holdfast_chunks_in_bucket ON holdfast_chunks (upload) WHERE upload IS NOT NULL;

-- At most one row: the bucket that those objects are in.
CREATE TABLE holdfast_bucket (
    key BIGINT PRIMARY KEY,
    url TEXT NOT NULL
);

-- Objects that may exist, and that no chunk names. `since` lies ahead while one is being uploaded, and is 0 once its
-- deletion has begun.
CREATE TABLE holdfast_loose_objects (
    upload BIGINT NOT NULL,
    chunk  BLOB NOT NULL,
    since  BIGINT NOT NULL,
    PRIMARY KEY (upload, chunk)
);
CREATE INDEX holdfast_loose_objects_by_age ON holdfast_loose_objects (since);

-- Users of chunks that were written ahead of a commit. A key is negative, and stands for a thread's in
-- holdfast_chunk_users.
CREATE TABLE holdfast_drafts (
    key        BIGINT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE INDEX holdfast_threads_by_folder ON holdfast_threads (folder);
