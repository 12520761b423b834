ALTER TABLE holdfast_executions ADD COLUMN cancelled_by_admin BIGINT NOT NULL DEFAULT 0;

-- Every key is above 0. The condition keeps the queries of one thread or one user from choosing this index.
CREATE INDEX holdfast_executions_of_all_users ON holdfast_executions (status, key) WHERE key > 0;
