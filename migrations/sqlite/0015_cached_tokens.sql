-- The journal has always recorded cache reads, so earlier executions get their count from it.
UPDATE holdfast_executions AS e
SET cached_tokens = (
    SELECT COALESCE(sum(min(json_extract(j.body, '$.' || j.kind || '.call.cached_tokens'), 4294967295)), 0)
    FROM holdfast_journal j
    WHERE j.thread = e.thread AND j.execution = e.id
        AND j.position BETWEEN e.requested_at
            AND CASE WHEN e.status IN ('queued', 'running', 'interrupted') THEN 9223372036854775807 ELSE e.changed_at END
        AND j.kind IN ('model_replied', 'model_failed', 'model_stopped', 'compacted')
)
WHERE e.input_tokens > 0;
