-- Times are by the database's clock.
CREATE TABLE holdfast_schedules (
    key            INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT NOT NULL UNIQUE,
    owner          TEXT NOT NULL,
    agent          TEXT NOT NULL,
    thread_id      TEXT,                      -- NULL is a new thread each time
    cron           TEXT NOT NULL,
    timezone       TEXT NOT NULL,
    enabled        BIGINT NOT NULL,
    ends_at        BIGINT,
    next_at        BIGINT,                    -- NULL while it is disabled, and once it is over
    version        BIGINT NOT NULL DEFAULT 0, -- raised by each firing and change
    last_at        BIGINT,
    last_execution BLOB,
    last_error     TEXT,
    created_at     BIGINT NOT NULL,
    updated_at     BIGINT NOT NULL,
    request        TEXT NOT NULL              -- the rest of what each firing asks for
);
CREATE INDEX holdfast_schedules_by_owner ON holdfast_schedules (owner, key);
CREATE INDEX holdfast_schedules_due ON holdfast_schedules (next_at) WHERE next_at IS NOT NULL;
