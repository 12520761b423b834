-- The calls that an application's workers claim, run and answer. Times are by the database's clock. A tool call's row
-- stays without its contents for as long as its thread, so that a late or repeated result gets the right answer.
CREATE TABLE holdfast_worker_calls (
    id            BYTEA NOT NULL PRIMARY KEY,
    thread        BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    execution     BYTEA NOT NULL,
    kind          TEXT NOT NULL,             -- tool or hook
    agent         TEXT NOT NULL,
    due           TEXT,                      -- what its thread's `due` becomes when it ends; NULL for a hook
    name          TEXT NOT NULL,
    queue         TEXT NOT NULL,             -- the agent and the name together
    status        TEXT NOT NULL,             -- waiting, claimed or ended
    idempotent    BIGINT NOT NULL,
    queued_at     BIGINT NOT NULL,
    timeout       BIGINT NOT NULL,
    check_at      BIGINT,                    -- the next warning, end of a lease or time-out
    warned        BIGINT NOT NULL DEFAULT 0,
    attempt       BIGINT NOT NULL,           -- how often it has been claimed
    lapses        BIGINT NOT NULL DEFAULT 0, -- how many of those claims were not renewed
    claim_token   BIGINT,                    -- tells the request that claimed it from any other
    claim_key     TEXT,                      -- a digest of that request's Idempotency-Key
    answer_digest BYTEA,
    request       TEXT,                      -- until it ends
    outcome       TEXT                       -- from its end until the journal has its result
);
CREATE INDEX holdfast_worker_calls_by_thread ON holdfast_worker_calls (thread);
CREATE INDEX holdfast_worker_calls_waiting ON holdfast_worker_calls (queue, queued_at) WHERE status = 'waiting';
CREATE INDEX holdfast_worker_calls_to_check ON holdfast_worker_calls (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX holdfast_worker_calls_by_claim_key ON holdfast_worker_calls (claim_key) WHERE claim_key IS NOT NULL;
