-- Parts of input_tokens and output_tokens.
ALTER TABLE holdfast_executions ADD COLUMN cached_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_executions ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE holdfast_executions ADD COLUMN reasoning_tokens BIGINT NOT NULL DEFAULT 0;
