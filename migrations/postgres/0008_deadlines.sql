-- When a thread that waits for a person is next due although nobody has answered.
ALTER TABLE holdfast_threads ADD COLUMN wake_at BIGINT;
CREATE INDEX holdfast_threads_by_wake ON holdfast_threads (wake_at) WHERE wake_at IS NOT NULL;
