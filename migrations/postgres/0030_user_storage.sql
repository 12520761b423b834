-- All that a thread has stored, and how much of that is in its owner's total. Commits change only `stored_bytes`, which
-- no index names. `is_growing` is 1 wherever the two may differ.
ALTER TABLE holdfast_threads ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_threads ADD COLUMN counted_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_threads ADD COLUMN is_growing BIGINT NOT NULL DEFAULT 0;
CREATE INDEX holdfast_threads_growing ON holdfast_threads (is_growing, owner) WHERE is_growing = 1;

CREATE TABLE holdfast_storage_totals (
    owner TEXT NOT NULL PRIMARY KEY,
    bytes BIGINT NOT NULL
);

-- Amounts that have yet to be added to the totals. Writers only insert, so none waits for another.
CREATE TABLE holdfast_storage_changes (
    key   BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner TEXT NOT NULL,
    bytes BIGINT NOT NULL
);
CREATE INDEX holdfast_storage_changes_by_owner ON holdfast_storage_changes (owner);

-- How much of the contents that `source` stored a fork uses. The row outlasts `source`.
CREATE TABLE holdfast_inherited_contents (
    thread BIGINT NOT NULL,
    source BIGINT NOT NULL,
    bytes  BIGINT NOT NULL,
    PRIMARY KEY (thread, source)
);
CREATE INDEX holdfast_inherited_contents_by_source ON holdfast_inherited_contents (source, bytes);

-- Contents that several of a user's threads have count for the oldest, and the others inherit them.
INSERT INTO holdfast_inherited_contents (thread, source, bytes)
SELECT thread, source, sum(bytes) FROM (
    SELECT u.thread, min(u.thread) OVER (PARTITION BY t.owner, u.chunk) AS source,
        CASE WHEN c.upload IS NULL THEN length(c.data) ELSE 65536 END AS bytes
    FROM holdfast_chunk_users u JOIN holdfast_threads t ON t.key = u.thread JOIN holdfast_chunks c ON c.id = u.chunk
    WHERE t.owner NOT IN (chr(1), chr(127))
    UNION ALL
    SELECT s.thread, min(s.thread) OVER (PARTITION BY t.owner, s.key), s.bytes
    FROM holdfast_chunk_sets s JOIN holdfast_threads t ON t.key = s.thread
    WHERE t.owner NOT IN (chr(1), chr(127)) AND s.bytes > 0
) AS used GROUP BY thread, source;

UPDATE holdfast_threads SET stored_bytes = sized.bytes, counted_bytes = sized.bytes
FROM (
    SELECT thread, sum(bytes) AS bytes FROM (
        SELECT key AS thread, 512 + octet_length(metadata) AS bytes FROM holdfast_threads
        UNION ALL SELECT thread, sum(100 + octet_length(body)) FROM holdfast_journal GROUP BY thread
        UNION ALL SELECT thread, sum(64 + length(path) + length(data)) FROM holdfast_files WHERE kind <> 'root' GROUP BY thread
        UNION ALL SELECT thread, octet_length(metadata) FROM holdfast_executions WHERE metadata <> '{}'
        UNION ALL SELECT thread, bytes FROM holdfast_inherited_contents WHERE thread = source
    ) AS parts GROUP BY thread
) AS sized
WHERE holdfast_threads.key = sized.thread AND owner NOT IN (chr(1), chr(127));

DELETE FROM holdfast_inherited_contents WHERE thread = source;

INSERT INTO holdfast_storage_totals (owner, bytes)
SELECT owner, sum(counted_bytes) FROM holdfast_threads WHERE counted_bytes > 0 GROUP BY owner;
