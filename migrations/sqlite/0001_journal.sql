-- Times are milliseconds since 1970. JSON is text, in which NUL is always escaped.

CREATE TABLE holdfast_threads (
    key         INTEGER PRIMARY KEY AUTOINCREMENT,
    owner       TEXT NOT NULL,
    id          TEXT NOT NULL,
    folder      TEXT NOT NULL,             -- under .sessions/ on a node's disk
    agent       TEXT,
    metadata    TEXT NOT NULL,
    context     TEXT NOT NULL DEFAULT '{}', -- that of its last request
    head        BIGINT NOT NULL DEFAULT 0, -- the position of the last journal entry
    due         TEXT,                      -- the agent that a node must serve to go on: '' is any, NULL is no work
    lease_node  TEXT,
    lease_epoch BIGINT NOT NULL DEFAULT 0,
    lease_until BIGINT NOT NULL DEFAULT 0, -- by the database's clock
    created_at  BIGINT NOT NULL,
    updated_at  BIGINT NOT NULL,
    UNIQUE (owner, id)
);
CREATE INDEX holdfast_threads_by_owner ON holdfast_threads (owner, key);
CREATE INDEX holdfast_threads_due ON holdfast_threads (key) WHERE due IS NOT NULL;

CREATE TABLE holdfast_journal (
    thread    BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    position  BIGINT NOT NULL,
    at        BIGINT NOT NULL,
    format    BIGINT NOT NULL,
    frame     BIGINT NOT NULL,
    execution BLOB,
    kind      TEXT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (thread, position)
);

-- A projection of the journal, written in the same transactions.
CREATE TABLE holdfast_executions (
    key           INTEGER PRIMARY KEY AUTOINCREMENT,
    id            BLOB NOT NULL UNIQUE,
    thread        BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    owner         TEXT NOT NULL,
    agent         TEXT NOT NULL,
    metadata      TEXT NOT NULL,
    status        TEXT NOT NULL,
    cancelling    BIGINT NOT NULL DEFAULT 0,
    requested_at  BIGINT NOT NULL, -- the position of its first entry
    changed_at    BIGINT NOT NULL, -- the position of the entry that set its status
    input_tokens  BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    created_at    BIGINT NOT NULL,
    updated_at    BIGINT NOT NULL
);
CREATE INDEX holdfast_executions_by_owner ON holdfast_executions (owner, key);
CREATE INDEX holdfast_executions_by_status ON holdfast_executions (owner, status, key);
CREATE INDEX holdfast_executions_by_thread ON holdfast_executions (thread, key);
CREATE INDEX holdfast_executions_unfinished ON holdfast_executions (thread, key)
    WHERE status IN ('queued', 'running', 'interrupted');

CREATE TABLE holdfast_idempotency_keys (
    owner       TEXT NOT NULL,
    key         TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    execution   BLOB NOT NULL REFERENCES holdfast_executions (id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    PRIMARY KEY (owner, key)
);
CREATE INDEX holdfast_idempotency_keys_by_execution ON holdfast_idempotency_keys (execution);

-- Deleted threads, until their folders and chunks are gone too.
CREATE TABLE holdfast_trash (
    thread BIGINT PRIMARY KEY,
    folder TEXT NOT NULL
);
