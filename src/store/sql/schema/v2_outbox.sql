-- Version 2 of what applications write to.

ALTER TABLE outboxd.outbox ADD COLUMN key_is_hex boolean;
COMMENT ON COLUMN outboxd.outbox.key_is_hex IS
    'Set by outboxd: the key spells the bytes of a bytea, where an event was copied from a table with such keys';

-- These run in the application's transactions. They name everything in full, which is cheaper than setting the search
-- path, and leaves the application's own triggers on the path that they expect.
CREATE OR REPLACE FUNCTION outboxd.publish(topic text, key text, payload text, type text DEFAULT NULL,
                                           headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    -- No RETURNING: that would need the right to read the table.
    id := coalesce(id, pg_catalog.gen_random_uuid());
    INSERT INTO outboxd.outbox (id, topic, key, type, payload, headers) VALUES (id, topic, key, type, payload, headers);
    RETURN id;
END $$;

CREATE FUNCTION outboxd.publish(topic text, key text, payload bytea, type text DEFAULT NULL,
                                headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    id := coalesce(id, pg_catalog.gen_random_uuid());
    INSERT INTO outboxd.outbox (id, topic, key, type, payload_bytes, headers)
    VALUES (id, topic, key, type, payload, headers);
    RETURN id;
END $$;

CREATE OR REPLACE FUNCTION outboxd.publish(topic text, key text, payload jsonb, type text DEFAULT NULL,
                                           headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid RETURN outboxd.publish(topic, key, payload::text, type, headers, id);

CREATE OR REPLACE FUNCTION outboxd.publish(topic text, key text, payload json, type text DEFAULT NULL,
                                           headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid RETURN outboxd.publish(topic, key, payload::text, type, headers, id);

CREATE OR REPLACE FUNCTION outboxd.publish(topic text, key text, payload xml, type text DEFAULT NULL,
                                           headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid RETURN outboxd.publish(topic, key, payload::text, type, headers, id);

ALTER FUNCTION outboxd.object_or_empty SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.ring SET search_path = pg_catalog, pg_temp;
