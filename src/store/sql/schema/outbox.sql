-- What applications write to.

-- The only index is the primary key, so that an insert costs the application as little as it can.
-- Autovacuum goes by a count, not by a share of the table: an outbox is nearly all dead rows. It must not truncate,
-- which takes a lock that writers would queue behind. A row that fits a page stays whole: compressing it or moving its
-- payload aside would cost its writer and its reader more than its short life saves.
CREATE TABLE outboxd.outbox (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    topic text NOT NULL,
    key text,
    type text,
    payload text,
    payload_bytes bytea,
    headers jsonb,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    foreign_id text,
    foreign_headers text,
    CONSTRAINT give_payload_or_payload_bytes_not_both CHECK (payload IS NULL OR payload_bytes IS NULL),
    CONSTRAINT headers_must_be_a_json_object CHECK (jsonb_typeof(headers) = 'object')
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0,
        vacuum_truncate = false, toast.vacuum_truncate = false, toast_tuple_target = 8160);
COMMENT ON COLUMN outboxd.outbox.foreign_id IS
    'Set by outboxd: stands in for id where an event was copied from a table whose ids are no UUIDs';
COMMENT ON COLUMN outboxd.outbox.foreign_headers IS
    'Set by outboxd: stands in for headers where an event was copied, because one bad row must not stop the copying';

CREATE FUNCTION outboxd.object_or_empty(json_text text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE jsonb_typeof(json_text::jsonb) WHEN 'object' THEN json_text::jsonb ELSE '{}' END;
EXCEPTION WHEN data_exception THEN
    RETURN '{}';
END $$;

CREATE FUNCTION outboxd.publish(topic text, key text, payload text, type text DEFAULT NULL,
                                headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    -- No RETURNING: that would need the right to read the table.
    id := coalesce(id, gen_random_uuid());
    INSERT INTO outboxd.outbox (id, topic, key, type, payload, headers) VALUES (id, topic, key, type, payload, headers);
    RETURN id;
END $$;

CREATE FUNCTION outboxd.publish(topic text, key text, payload jsonb, type text DEFAULT NULL,
                                headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE sql AS 'SELECT outboxd.publish(topic, key, payload::text, type, headers, id)';

CREATE FUNCTION outboxd.publish(topic text, key text, payload json, type text DEFAULT NULL,
                                headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE sql AS 'SELECT outboxd.publish(topic, key, payload::text, type, headers, id)';

CREATE FUNCTION outboxd.publish(topic text, key text, payload xml, type text DEFAULT NULL,
                                headers jsonb DEFAULT NULL, id uuid DEFAULT NULL)
RETURNS uuid LANGUAGE sql AS 'SELECT outboxd.publish(topic, key, payload::text, type, headers, id)';

-- NOTIFY takes a global lock at commit, so writers ring only while a sleeping relay holds advisory lock
-- (1869968482, 1). The first number is "outb" in ASCII.
CREATE FUNCTION outboxd.ring() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NOTIFY outboxd;
    RETURN NULL;
END $$;

CREATE TRIGGER ring AFTER INSERT ON outboxd.outbox FOR EACH STATEMENT
WHEN (NOT pg_try_advisory_xact_lock_shared(1869968482, 1)) EXECUTE FUNCTION outboxd.ring();
