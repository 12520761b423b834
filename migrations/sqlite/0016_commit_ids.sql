-- The id of the last commit by a holder of the lease, by which it learns whether one whose answer was lost took effect.
ALTER TABLE holdfast_threads ADD COLUMN last_commit BIGINT;
