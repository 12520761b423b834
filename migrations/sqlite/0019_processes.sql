-- Background processes. A thread's rows outlast its rewinds, so no id is used twice, and a fork gets none of them.
CREATE TABLE holdfast_processes (
    thread      BIGINT NOT NULL REFERENCES holdfast_threads ON DELETE CASCADE,
    id          BIGINT NOT NULL,
    command     TEXT NOT NULL,
    status      TEXT NOT NULL,
    exit_code   BIGINT,
    node        TEXT NOT NULL,   -- that started it
    alive_until BIGINT NOT NULL, -- by the database's clock; a running process counts as lost unless its node moves this on
    PRIMARY KEY (thread, id)
);
CREATE INDEX holdfast_processes_running ON holdfast_processes (node, thread) WHERE status = 'running';
