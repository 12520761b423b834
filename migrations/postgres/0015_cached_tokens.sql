-- The journal has always recorded cache reads, so earlier executions get their count from it. A pattern finds the
-- count, because PostgreSQL's JSON functions refuse an entry that holds an escaped NUL.
UPDATE holdfast_executions e
SET cached_tokens = counted.tokens
FROM (
    SELECT thread, execution,
        sum(least(substring(body FROM '"output_tokens":[0-9]+\},"cached_tokens":([0-9]+),"duration_ms"')::numeric, 4294967295))
            AS tokens
    FROM holdfast_journal
    WHERE kind IN ('model_replied', 'model_failed', 'model_stopped', 'compacted')
        AND body ~ '"output_tokens":[0-9]+\},"cached_tokens":[0-9]+,"duration_ms"'
    GROUP BY thread, execution
) counted
WHERE e.id = counted.execution AND e.thread = counted.thread;
