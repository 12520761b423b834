-- Whoever folds a journal needs its rewinds first.
CREATE INDEX holdfast_journal_rewinds ON holdfast_journal (thread, position) WHERE kind = 'rewound';
