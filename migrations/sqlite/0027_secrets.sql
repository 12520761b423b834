-- Users' encrypted values: their own secrets, and what a sign-in has given them.
CREATE TABLE holdfast_secrets (
    owner      TEXT NOT NULL,
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    revision   BIGINT NOT NULL, -- random, and new with each value; changing the key keeps it
    key_id     TEXT NOT NULL,   -- names the key that the value is encrypted under
    sealed     BLOB NOT NULL,   -- the nonce, the ciphertext and the tag
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (owner, kind, name)
);

CREATE INDEX holdfast_secrets_by_key ON holdfast_secrets (key_id);
