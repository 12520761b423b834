-- The user whose storage an item counts as. Nothing says who wrote an earlier item outside `users`.
ALTER TABLE holdfast_store ADD COLUMN owner TEXT NOT NULL DEFAULT '';

UPDATE holdfast_store
SET owner = CAST(substr(namespace, 7, instr(substr(namespace, 7), x'00') - 1) AS TEXT)
WHERE substr(namespace, 1, 6) = x'757365727300' AND length(namespace) > 6;

INSERT INTO holdfast_storage_changes (owner, bytes)
SELECT owner, sum(100 + length(namespace) + length(key) + bytes) FROM holdfast_store GROUP BY owner;

-- Only a trigger sees which row an upsert has replaced.
CREATE TRIGGER holdfast_store_inserted AFTER INSERT ON holdfast_store BEGIN
    INSERT INTO holdfast_storage_changes (owner, bytes) VALUES (NEW.owner, (100 + length(NEW.namespace) + length(NEW.key) + NEW.bytes));
END;
CREATE TRIGGER holdfast_store_updated AFTER UPDATE ON holdfast_store BEGIN
    INSERT INTO holdfast_storage_changes (owner, bytes) VALUES
        (OLD.owner, -(100 + length(OLD.namespace) + length(OLD.key) + OLD.bytes)),
        (NEW.owner, (100 + length(NEW.namespace) + length(NEW.key) + NEW.bytes));
END;
CREATE TRIGGER holdfast_store_deleted AFTER DELETE ON holdfast_store BEGIN
    INSERT INTO holdfast_storage_changes (owner, bytes) VALUES (OLD.owner, -(100 + length(OLD.namespace) + length(OLD.key) + OLD.bytes));
END;
