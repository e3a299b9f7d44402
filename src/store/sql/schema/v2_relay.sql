-- Version 2 of how relays notice that a database, a table or a sequence is no longer the one that they knew.

ALTER FUNCTION outboxd.assume_restored SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.fence SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.writers SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.end_expired_leases SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.heartbeat SET search_path = pg_catalog, pg_temp;

-- ---- Servers that keep their WAL to themselves, as Amazon Aurora does ----

-- NULL where the server does not tell.
CREATE FUNCTION outboxd.current_timeline() RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state OR internal_error THEN
    RETURN NULL;
END $$;

-- A part that the server does not tell is empty.
CREATE OR REPLACE FUNCTION outboxd.current_origin() RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cluster text := '';
BEGIN
    IF has_function_privilege('pg_control_system()', 'EXECUTE') THEN
        cluster := (pg_control_system()).system_identifier;
    END IF;
    RETURN concat_ws('/', cluster, coalesce(outboxd.current_timeline(), ''), 'outboxd.outbox'::regclass::oid,
                     (SELECT oid FROM pg_database WHERE datname = current_database()));
END $$;

INSERT INTO outboxd.origin (outbox, origin) VALUES ('', outboxd.current_origin()) ON CONFLICT DO NOTHING;

CREATE OR REPLACE FUNCTION outboxd.make_durable(me uuid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_durable boolean := false;
BEGIN
    BEGIN
        is_durable := pg_current_wal_flush_lsn() >= pg_current_wal_insert_lsn()
                      AND current_setting('synchronous_standby_names') = '';
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state OR internal_error THEN
        NULL;
    END;
    IF NOT is_durable THEN
        PERFORM outboxd.fence(me),
                CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
    END IF;
END $$;

-- ---- Tables that are altered, renamed or replaced ----

-- The tables that held an outbox's rows at its last reading: itself, then its partitions. Ids mean nothing after a
-- restore from a dump, so they count only while `recorded_in` is the id of outboxd.origin.
ALTER TABLE outboxd.origin ADD COLUMN relations oid[], ADD COLUMN recorded_in oid;

CREATE FUNCTION outboxd.family_of(relation regclass) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_sort = on AS $$
BEGIN
    RETURN (WITH RECURSIVE family (oid) AS (
                SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
            SELECT array_agg(oid ORDER BY oid <> relation, oid) FROM family);
END $$;

-- `essentials` changes with the table, its sequence, and the named columns; `columns` with any column.
CREATE FUNCTION outboxd.layout_of(relation regclass, sequence regclass, names name[], OUT essentials bigint,
                                  OUT columns bigint) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT hashtextextended(concat(relation::oid, '/', sequence::oid), bit_xor(hash) FILTER (WHERE attname = ANY (names))),
           bit_xor(hash)
    INTO essentials, columns
    FROM (SELECT attname, hashtextextended(concat_ws(',', attnum, attname, atttypid, atttypmod, attnotnull, attidentity, (
                     SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)) COLLATE "C", 0) AS hash
          FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped) described;
END $$;

-- For a table that was swapped or detached out of another outbox. Rows that do not fit it are swept away later.
CREATE FUNCTION outboxd.inherit_history(name text, former text) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO outboxd.parked (outbox, seq, event_id, topic, key, lane, transport, state, holds, releasing, class, error,
        response, correlation_id, attempts, first_failure_us, failed_before, needs_token, may_have_arrived, parked_at,
        next_attempt_at, is_replay, fingerprint, payload_digest)
    SELECT name, seq, event_id, topic, key, lane, transport, state, holds, releasing, class, error,
        response, correlation_id, attempts, first_failure_us, failed_before, needs_token, may_have_arrived, parked_at,
        next_attempt_at, is_replay, fingerprint, payload_digest
    FROM outboxd.parked WHERE outbox = former ON CONFLICT DO NOTHING;
    INSERT INTO outboxd.doubt (outbox, transport, seqs, since, digested_seqs, payload_digests)
    SELECT name, transport, seqs, since, digested_seqs, payload_digests FROM outboxd.doubt WHERE outbox = former;
$$;

-- Before an outbox is read afresh: follows a rename of its table, and casts doubt on its events after a restore.
CREATE OR REPLACE FUNCTION outboxd.notice_restore(name text, last_seq bigint) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
DECLARE
    current constant text := outboxd.current_origin();
    renamed outboxd.origin;
BEGIN
    INSERT INTO outboxd.origin (outbox, origin) SELECT name, origin FROM outboxd.origin WHERE outbox = ''
    ON CONFLICT DO NOTHING;
    UPDATE outboxd.origin SET relations = NULL
    WHERE relations[1] = name::regclass AND recorded_in = tableoid AND NOT EXISTS (
        SELECT FROM pg_class WHERE (relnamespace::regnamespace::text, relname::text)
                                   = (quote_ident((parse_ident(outbox))[1]), (parse_ident(outbox))[2]))
    RETURNING * INTO renamed;
    IF FOUND THEN
        DELETE FROM outboxd.parked WHERE outbox = name;
        UPDATE outboxd.parked SET outbox = name WHERE outbox = renamed.outbox;
        DELETE FROM outboxd.doubt WHERE outbox = name;
        UPDATE outboxd.doubt SET outbox = name WHERE outbox = renamed.outbox;
        UPDATE outboxd.origin SET origin = renamed.origin WHERE outbox = name;
    END IF;
    PERFORM outboxd.inherit_history(name, former.outbox) FROM outboxd.origin former, outboxd.origin own
    WHERE own.outbox = name AND own.relations IS NULL
      AND name::regclass = ANY (former.relations) AND former.recorded_in = former.tableoid;

    UPDATE outboxd.origin SET origin = current
    WHERE outbox = name AND EXISTS (SELECT FROM unnest(string_to_array(origin, '/'), string_to_array(current, '/')) part (was, now)
                                    WHERE was <> now AND was <> '' AND now <> '');
    IF FOUND THEN
        INSERT INTO outboxd.doubt (outbox, seqs) VALUES (name, int8multirange(int8range(NULL, last_seq, '(]')));
    END IF;
END $$;

-- Takes an outbox's table as it is now, and stops looking for pending events in the tables that it was made of before.
CREATE FUNCTION outboxd.forget_former_tables(relation regclass) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    UPDATE outboxd.origin SET relations = outboxd.family_of(relation), recorded_in = 'outboxd.origin'::regclass
    WHERE outbox = relation::text
      AND (relations, recorded_in) IS DISTINCT FROM (outboxd.family_of(relation), 'outboxd.origin'::regclass::oid)
$$;
