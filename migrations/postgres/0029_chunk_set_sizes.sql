-- The compressed size of the set's chunks, or 0 where the thread has the set from a seed.
ALTER TABLE holdfast_chunk_sets ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;

-- The size of an object in the bucket was never stored, so it counts as a piece of the usual size.
UPDATE holdfast_chunk_sets SET bytes = sized.bytes
FROM (
    SELECT u.thread AS key, sum(CASE WHEN c.upload IS NULL THEN length(c.data) ELSE 65536 END) AS bytes
    FROM holdfast_chunk_users u JOIN holdfast_chunks c ON c.id = u.chunk
    WHERE u.thread < 0 AND NOT EXISTS (
        SELECT 1 FROM holdfast_chunk_sets s CROSS JOIN holdfast_threads t
        WHERE s.key = u.thread AND t.key = s.thread AND t.owner = chr(1))
    GROUP BY u.thread
) AS sized
WHERE holdfast_chunk_sets.key = sized.key;
