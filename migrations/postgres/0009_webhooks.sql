ALTER TABLE holdfast_executions ADD COLUMN webhook TEXT; -- the destination that its request named

-- The outbox, written with the journal entry that each row tells of. Times are by the database's clock.
CREATE TABLE holdfast_deliveries (
    key         BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,      -- the webhook-id
    destination TEXT NOT NULL,
    thread      BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    execution   BYTEA NOT NULL,
    event       TEXT NOT NULL,
    status      TEXT NOT NULL DEFAULT 'pending',
    attempts    BIGINT NOT NULL DEFAULT 0,
    epoch       BIGINT NOT NULL DEFAULT 0, -- raised by each claim and redelivery
    due_at      BIGINT,                    -- while it is pending: the next attempt, or the end of a claim
    last_error  TEXT,
    created_at  BIGINT NOT NULL,
    updated_at  BIGINT NOT NULL,
    body        TEXT NOT NULL              -- last, so that the other columns are read without it
);
CREATE INDEX holdfast_deliveries_due ON holdfast_deliveries (destination, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX holdfast_deliveries_open ON holdfast_deliveries (destination, status) WHERE status <> 'delivered';
CREATE INDEX holdfast_deliveries_by_thread ON holdfast_deliveries (thread);
CREATE INDEX holdfast_deliveries_by_age ON holdfast_deliveries (updated_at);

-- Destinations that asked to be left alone.
CREATE TABLE holdfast_webhook_holds (
    destination TEXT NOT NULL,
    address     TEXT NOT NULL, -- a digest of the URL that asked
    ends_at     BIGINT,        -- NULL after a 410
    PRIMARY KEY (destination, address)
);
