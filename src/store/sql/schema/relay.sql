-- How relays share the work, and what operators tell them.

-- A row is a lease. Its id is the fencing token: a takeover deletes the row, and a relay never uses an id twice.
CREATE TABLE outboxd.relay (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    renewed_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    beat bigint NOT NULL DEFAULT 0,
    wants_lanes boolean NOT NULL DEFAULT false,
    lanes bigint NOT NULL DEFAULT 0, -- One bit for each of the 64 lanes that keys hash into.
    report json
) WITH (fillfactor = 20);

CREATE TABLE outboxd.transport (
    name text PRIMARY KEY,
    paused_at timestamptz,
    last_confirm_us bigint NOT NULL DEFAULT 0 -- By the relays' clocks.
) WITH (fillfactor = 20);

-- Relays act when a count changes.
CREATE TABLE outboxd.orders (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    refreshes bigint NOT NULL DEFAULT 0, -- Rows were changed: forget the copies in memory.
    retries bigint NOT NULL DEFAULT 0    -- End breaker waits and throttles.
);
INSERT INTO outboxd.orders DEFAULT VALUES;

-- Events that may have arrived, for transports that care. A relay keeps here what it has in hand; when its lease is
-- taken over, `relay` becomes NULL and the doubt begins. A restore casts doubt on every pending event.
CREATE TABLE outboxd.doubt (
    outbox text NOT NULL,
    transport text,
    relay uuid,
    seqs int8multirange NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    UNIQUE (outbox, transport, relay)
) WITH (fillfactor = 20);
ALTER TABLE outboxd.doubt REPLICA IDENTITY FULL;

-- Differs after a restore from a dump or a base backup, and after a failover.
CREATE FUNCTION outboxd.current_origin() RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws('/', (pg_control_system()).system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8),
                     'outboxd.outbox'::regclass::oid, (SELECT oid FROM pg_database WHERE datname = current_database()))
$$;

-- The origin at each outbox's last reading. The row '' stands for those never read.
CREATE TABLE outboxd.origin (outbox text PRIMARY KEY, origin text NOT NULL);

CREATE FUNCTION outboxd.notice_restore(name text, last_seq bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO outboxd.origin SELECT name, origin FROM outboxd.origin WHERE outbox = '' ON CONFLICT DO NOTHING;
    UPDATE outboxd.origin SET origin = outboxd.current_origin() WHERE outbox = name AND origin <> outboxd.current_origin();
    IF FOUND THEN
        INSERT INTO outboxd.doubt (outbox, seqs) VALUES (name, int8multirange(int8range(NULL, last_seq, '(]')));
    END IF;
END $$;

-- For a restore that PostgreSQL cannot tell from a restart, such as that of a disk snapshot.
CREATE FUNCTION outboxd.assume_restored() RETURNS void LANGUAGE sql AS $$
    UPDATE outboxd.origin SET origin = 'restored'
$$;

-- Every write of a relay calls this. The lock keeps a takeover waiting until that write has committed.
CREATE FUNCTION outboxd.fence(me uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM outboxd.relay WHERE id = me FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'this relay''s lease was taken over' USING ERRCODE = 'OB001';
    END IF;
    RETURN true;
END $$;

-- Rows committed with synchronous_commit = off are visible before they are durable. Between reading and sending them,
-- a relay commits something that waits for all earlier WAL: the fence's row lock.
CREATE FUNCTION outboxd.make_durable(me uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn() OR current_setting('synchronous_standby_names') <> '' THEN
        PERFORM outboxd.fence(me),
                CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
    END IF;
END $$;

-- The transactions that have drawn from a sequence and not yet ended. A lock outlasts the moment when its commit
-- turns visible, so open_xid goes by this statement's snapshot.
CREATE FUNCTION outboxd.writers(sequence regclass) RETURNS TABLE (id bigint, open_xid xid, prepared boolean)
LANGUAGE plpgsql SET enable_sort = on AS $$
BEGIN
    RETURN QUERY
    SELECT hashtextextended(w.virtualtransaction, 0),
           CASE WHEN age(w.top) <= age(xid(pg_snapshot_xmax(pg_current_snapshot())))
                  OR w.top IN (SELECT xid(x) FROM pg_snapshot_xip(pg_current_snapshot()) x) THEN w.top END,
           w.prepared
    FROM (SELECT l.virtualtransaction, bool_or(l.pid IS NULL) AS prepared,
                 (array_agg(l.transactionid ORDER BY age(l.transactionid) DESC NULLS LAST))[1] AS top
          FROM pg_locks l
          WHERE l.relation = sequence AND l.mode = 'RowExclusiveLock'
                AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
             OR l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock'
          GROUP BY l.virtualtransaction
          HAVING bool_or(l.locktype = 'relation')) w;
END $$;

CREATE FUNCTION outboxd.end_expired_leases(grace interval) RETURNS void LANGUAGE sql AS $$
    WITH ended AS (
        DELETE FROM outboxd.relay
        WHERE id IN (SELECT id FROM outboxd.relay WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED)
          -- After a restart, every living relay gets its chance to renew first.
          AND (pg_postmaster_start_time() + grace < clock_timestamp() OR renewed_at > pg_postmaster_start_time())
        RETURNING id, expires_at)
    UPDATE outboxd.doubt d SET relay = NULL, since = ended.expires_at FROM ended WHERE d.relay = ended.id
$$;

-- Renews a lease, gives up the lanes outside `keep`, and claims free lanes up to the relay's fair share.
CREATE FUNCTION outboxd.heartbeat(me uuid, my_name text, joining boolean, my_beat bigint, lease interval, keep bigint,
                                  working boolean, my_report json, OUT owned bigint, OUT share integer)
LANGUAGE plpgsql AS $$
DECLARE
    taken bigint;
BEGIN
    IF joining THEN
        INSERT INTO outboxd.relay (id, name, expires_at) VALUES (me, my_name, now()) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE outboxd.relay
    SET beat = my_beat, renewed_at = clock_timestamp(), expires_at = clock_timestamp() + lease, lanes = lanes & keep,
        wants_lanes = working, report = my_report
    WHERE id = me AND beat < my_beat
    RETURNING lanes INTO owned;
    IF NOT FOUND THEN
        RAISE 'this relay''s lease was taken over' USING ERRCODE = 'OB001';
    END IF;

    IF pg_try_advisory_xact_lock(1869968482, 2) THEN
        PERFORM outboxd.end_expired_leases(lease);
        SELECT bit_or(lanes) INTO taken FROM outboxd.relay;
    END IF;
    SELECT CASE WHEN working THEN 64 / count(*) + (count(*) FILTER (WHERE id < me) < 64 % count(*))::integer ELSE 0 END
    INTO share FROM outboxd.relay WHERE wants_lanes;

    IF taken <> -1 AND bit_count(owned::bit(64)) < share THEN
        UPDATE outboxd.relay
        SET lanes = lanes | (SELECT bit_or(1::bigint << lane)
                             FROM (SELECT lane FROM generate_series(0, 63) lane WHERE (taken >> lane) & 1 = 0
                                   LIMIT share - bit_count(owned::bit(64))) free)
        WHERE id = me
        RETURNING lanes INTO owned;
    END IF;
END $$;
