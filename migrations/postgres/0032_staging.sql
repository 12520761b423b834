-- Journals may now have entries of format 5, such as those about staged folders. No table changes. An older node sees this
-- version, and leaves the threads that it cannot read to newer nodes.
SELECT 1;
