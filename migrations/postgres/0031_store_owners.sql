-- The user whose storage an item counts as. Nothing says who wrote an earlier item outside `users`.
ALTER TABLE holdfast_store ADD COLUMN owner TEXT NOT NULL DEFAULT '';

UPDATE holdfast_store
SET owner = convert_from(substring(namespace FROM 7 FOR position('\x00'::bytea IN substring(namespace FROM 7)) - 1), 'UTF8')
WHERE substring(namespace FOR 6) = '\x757365727300'::bytea AND length(namespace) > 6;

INSERT INTO holdfast_storage_changes (owner, bytes)
SELECT owner, sum(100 + length(namespace) + length(key) + bytes) FROM holdfast_store GROUP BY owner;

-- Only a trigger sees which row an upsert has replaced.
CREATE FUNCTION holdfast_count_store_item() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO holdfast_storage_changes (owner, bytes) VALUES (OLD.owner, -(100 + length(OLD.namespace) + length(OLD.key) + OLD.bytes));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO holdfast_storage_changes (owner, bytes) VALUES (NEW.owner, (100 + length(NEW.namespace) + length(NEW.key) + NEW.bytes));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER holdfast_store_counted AFTER INSERT OR UPDATE OR DELETE ON holdfast_store
    FOR EACH ROW EXECUTE FUNCTION holdfast_count_store_item();
