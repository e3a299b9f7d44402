-- Tables whose inserts are copied from the WAL into outboxd.outbox.

-- The position moves in the transaction that copies the events, and the slot is never confirmed past it.
CREATE TABLE outboxd.capture (
    slot text PRIMARY KEY,
    name text NOT NULL,
    source text NOT NULL UNIQUE, -- The table, qualified and quoted.
    publication text NOT NULL,
    lsn pg_lsn, -- All transactions that committed before it are copied. NULL while the slot is being created.
    inserts bigint NOT NULL DEFAULT 0, -- So are this many inserts of the one that commits at lsn.
    sender integer -- The server process that last streamed to a relay.
) WITH (fillfactor = 20);

-- Why capturing would lose events or harm the database, with the remedy. NULL if nothing stands in the way.
CREATE FUNCTION outboxd.capture_fault(the_name text, the_slot text, the_publication text, the_source text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    s pg_replication_slots;
    c outboxd.capture;
    afresh constant text := format('to start afresh, run `outboxd capture remove %s`, then `outboxd init`', the_name);
    gap text;
    listed xid;
BEGIN
    IF current_setting('wal_level') <> 'logical' THEN
        RETURN 'capture = logical needs wal_level = logical; set it, and restart PostgreSQL';
    ELSIF current_setting('synchronous_standby_names') LIKE '%*%' THEN
        RETURN 'the * in synchronous_standby_names would make the relay a synchronous standby, which every commit '
               'waits for; list the standbys by name';
    END IF;

    -- In this order, because a slot is read as it is now, whatever the snapshot.
    SELECT * INTO s FROM pg_replication_slots WHERE slot_name = the_slot;
    SELECT * INTO c FROM outboxd.capture WHERE slot = the_slot OR source = the_source ORDER BY slot = the_slot LIMIT 1;
    gap := format('events that %s received after WAL position %s', the_source, coalesce(c.lsn, s.confirmed_flush_lsn));
    IF c.slot <> the_slot THEN
        RETURN format('%s is already captured through the slot %s; set `slot = %2$s`, or run `outboxd capture remove %s`',
                      the_source, c.slot, c.name);
    ELSIF s.slot_name IS NOT NULL AND (s.database, s.plugin) IS DISTINCT FROM (current_database(), 'pgoutput') THEN
        RETURN format('the slot %s belongs to another database, or is not for pgoutput; set `slot` to a new name', the_slot);
    ELSIF s.slot_name IS NULL AND c.lsn IS NOT NULL THEN
        RETURN format('the replication slot %s is gone, which leaves a gap: %s cannot be captured; %s', the_slot, gap, afresh);
    ELSIF s.wal_status = 'lost' THEN
        RETURN format('the replication slot %s was invalidated (see max_slot_wal_keep_size), which leaves a gap: '
                      '%s cannot be captured; %s', the_slot, gap, afresh);
    ELSIF s.confirmed_flush_lsn > c.lsn THEN
        RETURN format('the replication slot %s was recreated, or read by another program, which leaves a gap: '
                      '%s and before %s cannot be captured; %s', the_slot, gap, s.confirmed_flush_lsn, afresh);
    END IF;

    IF EXISTS (SELECT FROM pg_publication_tables WHERE pubname = the_publication AND schemaname = 'outboxd') THEN
        RETURN format('the publication %s includes the tables of outboxd; set `publication` to a new name, and run '
                      '`outboxd init`', the_publication);
    ELSIF NOT EXISTS (SELECT FROM pg_publication_tables t JOIN pg_publication p USING (pubname)
                      WHERE pubname = the_publication AND p.pubinsert
                        AND format('%I.%I', t.schemaname, t.tablename) = the_source) THEN
        RETURN format('the publication %s does not publish inserts into %s', the_publication, the_source) || CASE
            WHEN c.lsn IS NOT NULL THEN format(', which leaves a gap: %s may be missing; %s', gap, afresh)
            WHEN EXISTS (SELECT FROM pg_publication WHERE pubname = the_publication)
                THEN '; set `publication` to a new name, and run `outboxd init`'
            ELSE '; run `outboxd init`' END;
    END IF;

    -- A slot decodes old WAL with the catalog of that time.
    SELECT r.xmin INTO listed FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
    WHERE p.pubname = the_publication AND r.prrelid = to_regclass(the_source);
    IF c.publication IS DISTINCT FROM the_publication AND age(listed) BETWEEN 0 AND age(s.catalog_xmin) THEN
        RETURN format('the publication %s is newer than the position of the slot %s, so events would be skipped; set '
                      '`publication` to the one that the slot was read with, or let its reader run on for a few minutes',
                      the_publication, the_slot);
    END IF;
    RETURN NULL;
END $$;

-- lag_bytes: WAL that is not yet captured. retained_bytes: WAL that the slot keeps on disk.
CREATE FUNCTION outboxd.capture_status()
RETURNS TABLE (name text, source text, slot text, streaming boolean, lag_bytes bigint, retained_bytes bigint, fault text)
LANGUAGE sql AS $$
    SELECT c.name, c.source, c.slot, coalesce(s.active_pid = c.sender, false),
           greatest(pg_current_wal_lsn() - c.lsn, 0)::bigint, greatest(pg_current_wal_lsn() - s.restart_lsn, 0)::bigint,
           outboxd.capture_fault(c.name, c.slot, c.publication, c.source)
    FROM outboxd.capture c LEFT JOIN pg_replication_slots s ON s.slot_name = c.slot ORDER BY c.name
$$;

-- Comes before the events in their transaction. It is the fence: of two relays that read the same WAL, one fails here.
CREATE FUNCTION outboxd.capture_advance(the_slot text, old_lsn pg_lsn, old_inserts bigint, new_lsn pg_lsn,
                                        new_inserts bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outboxd.capture SET lsn = new_lsn, inserts = new_inserts
    WHERE slot = the_slot AND lsn = old_lsn AND inserts = old_inserts;
    IF NOT FOUND THEN
        RAISE 'another relay took over the capture' USING ERRCODE = 'OB001';
    END IF;
END $$;
