-- Requests and model calls that have not been added to the totals yet. A row outlasts its thread.
CREATE TABLE holdfast_usage_log (
    key                INTEGER PRIMARY KEY,
    owner              TEXT NOT NULL,
    agent              TEXT NOT NULL,
    metadata           TEXT NOT NULL,
    day                BIGINT NOT NULL, -- since 1970, in UTC
    model              TEXT,            -- NULL for a request
    input_tokens       BIGINT NOT NULL DEFAULT 0,
    output_tokens      BIGINT NOT NULL DEFAULT 0,
    cached_tokens      BIGINT NOT NULL DEFAULT 0,
    cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    reasoning_tokens   BIGINT NOT NULL DEFAULT 0,
    cost               BIGINT NOT NULL DEFAULT 0, -- of the calls whose cost is known, in billionths of a dollar
    known_cost_calls   BIGINT NOT NULL DEFAULT 0,
    unknown_cost_calls BIGINT NOT NULL DEFAULT 0,
    estimated_cost     BIGINT NOT NULL DEFAULT 0, -- what a budget is charged for the other calls
    executions         BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE holdfast_usage_totals (
    scope              TEXT NOT NULL, -- a user, or U+0001 for all users
    dimension          TEXT NOT NULL, -- what a report groups by
    value              TEXT NOT NULL,
    day                BIGINT NOT NULL,
    input_tokens       BIGINT NOT NULL DEFAULT 0,
    output_tokens      BIGINT NOT NULL DEFAULT 0,
    cached_tokens      BIGINT NOT NULL DEFAULT 0,
    cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    reasoning_tokens   BIGINT NOT NULL DEFAULT 0,
    cost               BIGINT NOT NULL DEFAULT 0, -- of the calls whose cost is known, in billionths of a dollar
    known_cost_calls   BIGINT NOT NULL DEFAULT 0,
    unknown_cost_calls BIGINT NOT NULL DEFAULT 0,
    estimated_cost     BIGINT NOT NULL DEFAULT 0, -- what a budget is charged for the other calls
    executions         BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (scope, dimension, value, day)
) WITHOUT ROWID;

-- Whoever writes the totals locks this table's only row first.
CREATE TABLE holdfast_usage_lock (key BIGINT PRIMARY KEY);
INSERT INTO holdfast_usage_lock VALUES (1);

-- Earlier executions are logged with their tokens, and their cost is unknown. In this order, the rows of a batch share
-- most of their totals.
INSERT INTO holdfast_usage_log (owner, agent, metadata, day, executions)
SELECT owner, agent, metadata, created_at / 86400000, 1 FROM holdfast_executions ORDER BY 4, 1;

-- A fork's journal names executions that are another thread's, and the join leaves those out.
WITH matched AS MATERIALIZED (
    SELECT e.key, j.at / 86400000 AS day,
        CASE WHEN json_valid(j.body) THEN json_extract(j.body, '$.' || j.kind || '.call') END AS call
    FROM holdfast_journal j JOIN holdfast_executions e ON e.id = j.execution AND e.thread = j.thread
    WHERE j.kind IN ('model_replied', 'model_cut', 'model_failed', 'model_stopped', 'compacted')
), calls AS (
    SELECT key, day, substr(json_extract(call, '$.model'), 1, 512) AS model,
        min(COALESCE(json_extract(call, '$.usage.input_tokens'), 0), 4294967295) AS input_tokens,
        min(COALESCE(json_extract(call, '$.usage.output_tokens'), 0), 4294967295) AS output_tokens,
        min(COALESCE(json_extract(call, '$.cached_tokens'), 0), 4294967295) AS cached_tokens,
        min(COALESCE(json_extract(call, '$.cache_write_tokens'), 0), 4294967295) AS cache_write_tokens,
        min(COALESCE(json_extract(call, '$.reasoning_tokens'), 0), 4294967295) AS reasoning_tokens
    FROM matched WHERE call IS NOT NULL
), daily AS (
    SELECT key, day, model, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
        sum(cached_tokens) AS cached_tokens, sum(cache_write_tokens) AS cache_write_tokens,
        sum(reasoning_tokens) AS reasoning_tokens, count(*) AS call_count,
        min(day) OVER (PARTITION BY key, model) AS first_day
    FROM calls GROUP BY key, day, model
)
INSERT INTO holdfast_usage_log (owner, agent, metadata, day, model, input_tokens, output_tokens, cached_tokens,
    cache_write_tokens, reasoning_tokens, unknown_cost_calls, executions)
SELECT e.owner, e.agent, e.metadata, d.day, d.model, d.input_tokens, d.output_tokens, d.cached_tokens,
    d.cache_write_tokens, d.reasoning_tokens, d.call_count, CASE WHEN d.day = d.first_day THEN 1 ELSE 0 END
FROM daily d JOIN holdfast_executions e ON e.key = d.key ORDER BY d.day, e.owner;

ALTER TABLE holdfast_executions ADD COLUMN cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_executions ADD COLUMN known_cost_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_executions ADD COLUMN unknown_cost_calls BIGINT NOT NULL DEFAULT 0;

-- An execution that goes on must not take the cost of its later calls for its whole cost.
UPDATE holdfast_executions SET unknown_cost_calls = (
    SELECT count(*) FROM holdfast_journal j
    WHERE j.thread = holdfast_executions.thread AND j.position > holdfast_executions.requested_at
        AND j.execution = holdfast_executions.id
        AND j.kind IN ('model_replied', 'model_cut', 'model_failed', 'model_stopped', 'compacted')
)
WHERE status IN ('queued', 'running', 'interrupted');
