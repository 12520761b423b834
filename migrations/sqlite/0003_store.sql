-- Names are bytes, so that they can hold NUL and sort alike everywhere. Times are by the database's clock.
CREATE TABLE holdfast_store (
    namespace  BLOB NOT NULL,   -- each segment ends in 00; within one, 00 is 01 01 and 01 is 01 02
    key        BLOB NOT NULL,
    etag       TEXT NOT NULL,
    bytes      BIGINT NOT NULL, -- the length of the value
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    expires_at BIGINT,
    value      TEXT NOT NULL,   -- last, so that the other columns are read without it
    PRIMARY KEY (namespace, key)
);
CREATE INDEX holdfast_store_by_expiry ON holdfast_store (expires_at) WHERE expires_at IS NOT NULL;
