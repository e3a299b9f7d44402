-- Version 2 of logical capture.
--
-- PostgreSQL streams an insert only if the table was published when the insert was made, and says nothing of those that
-- it leaves out. So a position is kept with the identity of the catalog rows that publish the table. While those rows
-- stay the same, nothing was left out. A row is told by its xmin, which neither freezing nor VACUUM FULL changes.

ALTER TABLE outboxd.capture
    ADD COLUMN identity jsonb, -- From capture_identity. NULL while the slot is being created.
    ADD COLUMN relations oid[] NOT NULL DEFAULT ARRAY[]::oid[], -- The table, and those that it has replaced.
    ADD COLUMN verified_lsn pg_lsn, -- The position when the identity last held. A gap begins after it.
    ADD COLUMN gap text, -- Why inserts may be missing. It stays until a person acts.
    ADD COLUMN last_error text; -- Why the last relay gave the stream up.

ALTER FUNCTION outboxd.capture_advance SET search_path = pg_catalog, pg_temp;

-- How many transactions began between the two. Unlike age(), it stays right however old both are.
CREATE FUNCTION outboxd.xid_distance(earlier xid, later xid) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN ((later::text::bigint - earlier::text::bigint + 2147483648) & 4294967295) - 2147483648;

-- A table and all below it. `links` changes when a part is attached anew; joined_* say which command last did that.
-- Unlike pg_partition_tree it takes no locks, so it does not wait for maintenance.
CREATE FUNCTION outboxd.capture_parts(root oid)
RETURNS TABLE (part oid, links text, joined_xid xid, joined_cid cid)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree (part, links, joined_xid, joined_cid) AS (
        SELECT root, '', NULL::xid, NULL::cid
        UNION ALL
        SELECT i.inhrelid, t.links || '/' || i.xmin::text, CASE WHEN w.parent_is_later THEN t.joined_xid ELSE i.xmin END,
               CASE WHEN w.parent_is_later THEN t.joined_cid ELSE i.cmin END
        FROM tree t JOIN pg_inherits i ON i.inhparent = t.part AND NOT i.inhdetachpending,
             LATERAL (SELECT (outboxd.xid_distance(i.xmin, t.joined_xid), t.joined_cid::text::bigint)
                             > (0, i.cmin::text::bigint)) w (parent_is_later))
    SELECT * FROM tree
$$;

-- The catalog rows that put a table into a publication: its own, its schema's, or those of a table above it.
CREATE FUNCTION outboxd.capture_memberships(root oid, the_publication oid)
RETURNS TABLE (id text, relation oid, listed_xid xid, listed_cid cid, is_filtered boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    links text := '';
    link text;
BEGIN
    relation := root;
    WHILE relation IS NOT NULL LOOP
        -- Row filters and published schemas came with PostgreSQL 15.
        RETURN QUERY
        SELECT r.oid || links, relation, r.xmin, r.cmin, to_jsonb(r) ->> 'prqual' IS NOT NULL
        FROM pg_publication_rel r WHERE r.prrelid = relation AND r.prpubid = the_publication;
        IF current_setting('server_version_num')::integer >= 150000 THEN
            RETURN QUERY
            SELECT n.oid || '.' || d.xmin::text || links, relation, n.xmin, n.cmin, false
            FROM pg_depend d JOIN pg_publication_namespace n ON n.pnnspid = d.refobjid AND n.pnpubid = the_publication
            WHERE d.classid = 'pg_class'::regclass AND d.objid = relation AND d.refclassid = 'pg_namespace'::regclass;
        END IF;
        SELECT i.inhparent, i.xmin::text INTO relation, link
        FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid WHERE i.inhrelid = relation AND c.relispartition;
        links := links || '/' || link;
    END LOOP;
END $$;

-- What the stream of a table's inserts depends on now. `obstacle` says why some of them are not streamed.
CREATE FUNCTION outboxd.capture_identity(the_source text, the_publication text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names constant text[] := parse_ident(the_source);
    t record;
    p record;
    listed record;
    parts record;
BEGIN
    SELECT c.oid, c.relkind = 'p' AS is_partitioned INTO t FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = names[1]::name AND c.relname = names[2]::name;
    SELECT xmin, * INTO p FROM pg_publication WHERE pubname = the_publication::name;
    SELECT jsonb_agg(id ORDER BY id) AS ids, bool_or(is_filtered) AS is_filtered, bool_or(relation <> t.oid) AS has_parent
    INTO listed FROM outboxd.capture_memberships(t.oid, p.oid);
    SELECT jsonb_object_agg(c.oid, jsonb_build_array(links, c.reltoastrelid)) FILTER (WHERE c.relkind = 'r') AS leaves,
           min(CASE WHEN c.relkind = 'f' THEN format('%s is a foreign table, whose inserts are not in the WAL', part::regclass)
                    WHEN c.relkind = 'r' AND c.relpersistence <> 'p'
                        THEN format('%s is unlogged, so its inserts are not in the WAL', part::regclass)
                    WHEN part <> t.oid AND NOT c.relispartition
                        THEN format('%s inherits from %s, and the WAL does not show its inserts as that table''s',
                                    part::regclass, the_source) END) AS obstacle
    INTO parts FROM outboxd.capture_parts(t.oid) JOIN pg_class c ON c.oid = part;

    RETURN jsonb_build_object(
        'cluster', (pg_control_system()).system_identifier::text, 'table', t.oid, 'parts', parts.leaves,
        'publication', p.oid, 'version', p.xmin::text, 'owner', p.pubowner, 'memberships', listed.ids,
        'types', (SELECT jsonb_object_agg(attnum, ARRAY[atttypid::bigint, atttypmod]) FROM pg_attribute
                  WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped),
        'last_row', (SELECT max(ctid) FROM pg_publication),
        'obstacle', coalesce(parts.obstacle, CASE
            WHEN listed.ids IS NULL OR NOT p.pubinsert
                THEN format('the publication %s does not publish inserts into %s', the_publication, the_source)
            WHEN t.is_partitioned AND NOT p.pubviaroot OR listed.has_parent AND p.pubviaroot
                THEN format('the publication %s does not publish inserts into %s under that name (see '
                            'publish_via_partition_root)', the_publication, the_source)
            WHEN listed.is_filtered
                THEN format('the publication %s has a row filter for %s', the_publication, the_source)
            END));
END $$;

-- Whether `part` of the table got rows before the given command, which made its inserts visible to the stream. Such rows
-- come first, so only the first is looked at. NULL if the role may not read it.
CREATE FUNCTION outboxd.capture_has_earlier_rows(root oid, part oid, the_xid xid, the_cid cid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    created constant xid := (SELECT xmin FROM pg_attribute WHERE attrelid = part AND attname = 'ctid');
    first record;
BEGIN
    IF coalesce(pg_relation_size(part), 0) = 0 THEN
        RETURN false;
    END IF;
    -- A relay is granted the table, but not each partition. Through the table, the bound spares it the other partitions.
    EXECUTE format('SELECT outboxd.xid_distance(xmin, $1) AS distance, cmin::text::bigint AS cid FROM %s LIMIT 1',
                   CASE WHEN has_table_privilege(part, 'SELECT') THEN part::regclass::text
                        ELSE format('%s WHERE tableoid = %s AND ctid < ''(128,0)''', root::regclass, part) END)
    INTO first USING the_xid;
    -- A transaction that is older than the part most likely wrote elsewhere first, and here only after that command.
    RETURN coalesce(first.distance BETWEEN 1 AND outboxd.xid_distance(created, the_xid) & 4294967295
                    OR first.distance = 0 AND first.cid < the_cid::text::bigint, false);
EXCEPTION WHEN insufficient_privilege OR undefined_table THEN
    RETURN NULL;
END $$;

-- The transaction that last gave the table a new TOAST table without changing a column, as SET LOGGED does. VACUUM FULL,
-- CLUSTER and TRUNCATE keep the old one, and pg_repack swaps in one that an earlier transaction made.
CREATE FUNCTION outboxd.capture_relogged_by(part oid) RETURNS xid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.xmin FROM pg_class c
    JOIN pg_attribute a ON a.attrelid = c.reltoastrelid AND a.attnum = 1
    JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.reltoastrelid AND d.xmin = a.xmin
    WHERE c.oid = part AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = part AND xmin = a.xmin)
                       AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = part AND xmin = a.xmin)
$$;

-- To stop publishing and to start again takes two updates of the publication's row, and leaves it as it was. So a new
-- version of that row is harmless only if it brought a new owner, and two others were not written before it. Those would
-- lie between the last row that was seen and this one.
CREATE FUNCTION outboxd.capture_only_owner_changed(was jsonb) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (p.pubowner <> (was ->> 'owner')::oid
            OR EXISTS (SELECT FROM pg_shdepend WHERE classid = p.tableoid AND objid = p.oid AND xmin = p.xmin))
           AND (SELECT count(*) < 2 FROM generate_series(seen[1]::integer + 1, here[1]::integer - 1) line
                WHERE seen[0] = here[0]
                  AND NOT EXISTS (SELECT FROM pg_publication WHERE ctid = format('(%s,%s)', here[0], line)::tid))
    FROM pg_publication p, LATERAL (SELECT (was ->> 'last_row')::point, p.ctid::text::point) places (seen, here)
    WHERE p.oid = (was ->> 'publication')::oid
$$;

-- Whether one transaction renamed the old table, created the new one and published it before it had rows.
CREATE FUNCTION outboxd.capture_swapped_at_once(was jsonb, new_table oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_class retired
        JOIN pg_type renamed ON renamed.oid = retired.reltype
        JOIN pg_attribute created ON created.attrelid = new_table AND created.attname = 'ctid' AND created.xmin = renamed.xmin
        JOIN outboxd.capture_memberships(new_table, (was ->> 'publication')::oid) m ON m.listed_xid = created.xmin
        WHERE retired.oid = (was ->> 'table')::oid
          AND EXISTS (SELECT FROM outboxd.capture_memberships(retired.oid, (was ->> 'publication')::oid)
                      WHERE was -> 'memberships' ? id)
          AND NOT EXISTS (SELECT FROM outboxd.capture_parts(new_table)
                          WHERE outboxd.capture_has_earlier_rows(new_table, part, m.listed_xid, m.listed_cid) IS NOT FALSE))
$$;

-- Why inserts may have been left out between two identities. NULL if none were.
CREATE FUNCTION outboxd.capture_change(was jsonb, found_now jsonb, the_source text, the_publication text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    root constant oid := found_now ->> 'table';
    old_parts constant jsonb := was -> 'parts';
    new_parts constant jsonb := found_now -> 'parts';
    is_retyped constant boolean := EXISTS (SELECT FROM jsonb_each(was -> 'types') WHERE value <> found_now -> 'types' -> key);
    leaf record;
BEGIN
    IF coalesce(found_now ->> 'obstacle', was ->> 'obstacle') IS NOT NULL OR was = found_now THEN
        RETURN coalesce(found_now ->> 'obstacle', was ->> 'obstacle');
    ELSIF was -> 'publication' <> found_now -> 'publication' THEN
        RETURN format('the publication %s was dropped and created again', the_publication);
    ELSIF was -> 'version' <> found_now -> 'version' AND NOT outboxd.capture_only_owner_changed(was) THEN
        RETURN format('the publication %s was renamed or had its options set, and may not have published inserts for a '
                      'while', the_publication);
    ELSIF was -> 'table' <> found_now -> 'table' THEN
        IF NOT outboxd.capture_swapped_at_once(was, root) THEN
            RETURN format('%s was replaced by another table, which may have had rows before it was published', the_source);
        END IF;
    ELSIF NOT was -> 'memberships' ?| ARRAY(SELECT jsonb_array_elements_text(found_now -> 'memberships')) THEN
        RETURN format('%s left the publication %s for a while, or its row filter or column list there was changed',
                      the_source, the_publication);
    END IF;

    FOR leaf IN SELECT t.*, old_parts -> part::text ->> 0 IS DISTINCT FROM links AS is_new FROM outboxd.capture_parts(root) t
                WHERE new_parts -> part::text IS DISTINCT FROM old_parts -> part::text
    LOOP
        IF leaf.is_new AND leaf.part <> root
           AND coalesce(obj_description(leaf.part, 'pg_class'), '') NOT LIKE '%outboxd: already sent%'
           AND outboxd.capture_has_earlier_rows(root, leaf.part, leaf.joined_xid, leaf.joined_cid) THEN
            RETURN format('%s had rows when it was attached to %s, and the WAL does not show them as that table''s',
                          leaf.part::regclass, the_source);
        END IF;
        -- A new type explains a rewrite, and PostgreSQL does not let a table that a publication names become unlogged.
        CONTINUE WHEN is_retyped OR EXISTS (SELECT FROM pg_publication_rel
                                            WHERE prrelid = leaf.part AND was -> 'memberships' ? oid::text);
        IF (SELECT NOT leaf.is_new OR outboxd.xid_distance(leaf.joined_xid, rewritten) > 0
            FROM outboxd.capture_relogged_by(leaf.part) rewritten WHERE rewritten IS NOT NULL) THEN
            RETURN format('%s was rewritten as by SET LOGGED, and inserts into an unlogged table are not in the WAL',
                          leaf.part::regclass);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Why the slot cannot go on from the capture's position. `c` is empty for a capture that has not begun.
CREATE FUNCTION outboxd.capture_slot_fault(the_name text, the_slot text, the_source text, s pg_replication_slots,
                                           c outboxd.capture)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    afresh constant text := format('to start afresh, run `outboxd capture remove %s`, then `outboxd init`', the_name);
    gap constant text := format('events that %s received after WAL position %s', the_source,
                                coalesce(c.lsn, s.confirmed_flush_lsn));
BEGIN
    IF current_setting('wal_level') <> 'logical' THEN
        RETURN 'capture = logical needs wal_level = logical; set it, and restart PostgreSQL';
    ELSIF current_setting('synchronous_standby_names') LIKE '%*%' THEN
        RETURN 'the * in synchronous_standby_names would make the relay a synchronous standby, which every commit '
               'waits for; list the standbys by name';
    ELSIF c.slot <> the_slot THEN
        RETURN format('%s is already captured through the slot %s; set `slot = %2$s`, or run `outboxd capture remove %s`',
                      the_source, c.slot, c.name);
    ELSIF s.slot_name IS NOT NULL AND (s.database, s.plugin) IS DISTINCT FROM (current_database(), 'pgoutput') THEN
        RETURN format('the slot %s belongs to another database, or is not for pgoutput; set `slot` to a new name', the_slot);
    ELSIF s.slot_name IS NULL AND c.lsn IS NOT NULL THEN
        RETURN format('the replication slot %s is gone, which leaves a gap: %s cannot be captured; %s', the_slot, gap, afresh);
    ELSIF s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL THEN
        RETURN format('the replication slot %s was invalidated (%s), which leaves a gap: %s cannot be captured; %s',
                      the_slot, coalesce(nullif(to_jsonb(s) ->> 'invalidation_reason', 'wal_removed'),
                                         'see max_slot_wal_keep_size'), gap, afresh);
    ELSIF c.lsn IS NOT NULL AND (c.identity ->> 'cluster' <> (pg_control_system()).system_identifier::text
                                 OR c.lsn > pg_current_wal_insert_lsn()) THEN
        RETURN format('the database was restored or upgraded into another cluster, which may leave a gap: %s of the old '
                      'one cannot be captured; %s; or, if all were captured there, run `SELECT outboxd.capture_accept(%L)`',
                      gap, afresh, the_name);
    ELSIF s.confirmed_flush_lsn > c.lsn THEN
        RETURN format('the replication slot %s was recreated, or read by another program, or outboxd.capture was '
                      'restored, which leaves a gap: %s and before %s cannot be captured; %s',
                      the_slot, gap, s.confirmed_flush_lsn, afresh);
    END IF;
    RETURN NULL;
END $$;

-- Why a slot cannot begin to be read with this publication.
CREATE FUNCTION outboxd.capture_publication_fault(the_slot text, the_publication text, found_now jsonb) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN found_now ->> 'obstacle' IS NOT NULL THEN (found_now ->> 'obstacle') || CASE
            WHEN found_now ->> 'obstacle' NOT LIKE 'the publication %' THEN '; change that, or set `capture = poll`'
            WHEN found_now ->> 'publication' IS NULL THEN '; run `outboxd init`'
            ELSE '; set `publication` to a new name, and run `outboxd init`' END
        -- A slot decodes old WAL with the catalog of that time.
        WHEN (SELECT bool_and(age(listed_xid) BETWEEN 0 AND age(catalog_xmin)
                              OR age((found_now ->> 'version')::xid) BETWEEN 0 AND age(catalog_xmin))
              FROM outboxd.capture_memberships((found_now ->> 'table')::oid, (found_now ->> 'publication')::oid),
                   pg_replication_slots WHERE slot_name = the_slot)
        THEN format('the publication %s is newer than the position of the slot %s, so events would be skipped; set '
                    '`publication` to the one that the slot was read with, or let its reader run on for a few minutes',
                    the_publication, the_slot) END
$$;

CREATE FUNCTION outboxd.capture_publishes_outboxd(the_publication oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_publication WHERE oid = the_publication AND puballtables)
        OR EXISTS (SELECT FROM outboxd.capture_memberships('outboxd.capture'::regclass, the_publication))
        OR EXISTS (SELECT FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid
                   WHERE r.prpubid = the_publication AND c.relnamespace = 'outboxd'::regnamespace)
$$;

-- `fault`: why capturing would lose events or harm the database, with the remedy; NULL if nothing stands in the way.
-- `new_gap`: its cause, if that must be remembered. `was` and `found_now`: the identities that were compared.
CREATE FUNCTION outboxd.capture_examine(the_name text, the_slot text, the_publication text, the_source text,
                                        OUT fault text, OUT new_gap text, OUT was jsonb, OUT found_now jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s pg_replication_slots;
    c outboxd.capture;
    old_table regclass;
BEGIN
    -- In this order, because a slot is read as it is now, whatever the snapshot.
    SELECT * INTO s FROM pg_replication_slots WHERE slot_name = the_slot;
    SELECT * INTO c FROM outboxd.capture WHERE slot = the_slot OR source = the_source ORDER BY slot = the_slot LIMIT 1;
    fault := outboxd.capture_slot_fault(the_name, the_slot, the_source, s, c);
    IF fault IS NOT NULL THEN
        RETURN;
    END IF;
    was := c.identity;
    found_now := outboxd.capture_identity(the_source, the_publication);
    SELECT oid INTO old_table FROM pg_class WHERE oid = (was ->> 'table')::oid;

    IF c.gap IS NOT NULL THEN
        NULL;
    ELSIF outboxd.capture_publishes_outboxd((found_now ->> 'publication')::oid) THEN
        fault := format('the publication %s includes the tables of outboxd; set `publication` to a new name, and run '
                        '`outboxd init`', the_publication);
    ELSIF c.lsn IS NULL THEN
        -- The slot of an unfinished beginning is created again, so its age does not matter.
        fault := outboxd.capture_publication_fault(CASE WHEN c.slot IS NULL THEN the_slot END, the_publication, found_now);
    ELSIF found_now ->> 'table' IS NULL AND old_table IS NOT NULL THEN
        fault := format('%s was renamed to %s, and its events after WAL position %s wait in the slot; to go on with no '
                        'gap, rename it back, or set `table = %2$s`', the_source, old_table, c.lsn);
    ELSIF c.source <> the_source AND was -> 'table' <> found_now -> 'table' THEN
        fault := format('the slot %s captures %s, and %s is another table; set `table` back, or run '
                        '`outboxd capture remove %s`, then `outboxd init`', the_slot, c.source, the_source, the_name);
    ELSIF c.publication <> the_publication THEN
        fault := outboxd.capture_publication_fault(the_slot, the_publication, found_now);
        IF fault IS NULL THEN -- Of the old identity, only what concerns the table still counts.
            new_gap := outboxd.capture_change(was || (found_now - ARRAY['table', 'parts', 'types']), found_now,
                                              the_source, the_publication);
        END IF;
    ELSE
        new_gap := outboxd.capture_change(was, found_now, the_source, the_publication);
    END IF;
    IF coalesce(c.gap, new_gap) IS NOT NULL THEN
        fault := format('%s, which leaves a gap: events that %s received after WAL position %s may be missing; to start '
                        'afresh, run `outboxd capture remove %s`, then `outboxd init`; or, to go on without them, '
                        '`SELECT outboxd.capture_accept(%4$L)`', coalesce(c.gap, new_gap), the_source,
                        coalesce(c.verified_lsn, c.lsn), the_name);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION outboxd.capture_fault(the_name text, the_slot text, the_publication text, the_source text)
RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(fault, (SELECT last_error FROM outboxd.capture WHERE slot = the_slot))
    FROM outboxd.capture_examine(the_name, the_slot, the_publication, the_source)
$$;

-- With nothing captured it must not ask for the WAL's position, which some services refuse below wal_level = logical.
CREATE OR REPLACE FUNCTION outboxd.capture_status()
RETURNS TABLE (name text, source text, slot text, streaming boolean, lag_bytes bigint, retained_bytes bigint, fault text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM outboxd.capture) THEN
        RETURN QUERY
        SELECT c.name, c.source, c.slot, coalesce(s.active_pid = c.sender, false),
               greatest(pg_current_wal_lsn() - c.lsn, 0)::bigint, greatest(pg_current_wal_lsn() - s.restart_lsn, 0)::bigint,
               outboxd.capture_fault(c.name, c.slot, c.publication, c.source)
        FROM outboxd.capture c LEFT JOIN pg_replication_slots s ON s.slot_name = c.slot ORDER BY c.name;
    END IF;
END $$;

CREATE FUNCTION outboxd.capture_remember(the_slot text, the_identity jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE outboxd.capture
    SET identity = the_identity, verified_lsn = lsn,
        relations = array_remove(relations, (the_identity ->> 'table')::oid) || (the_identity ->> 'table')::oid
    WHERE slot = the_slot
$$;

-- Returns the fault, and remembers a gap, whose cause may be gone by the next look. For the relay that streams, it also
-- remembers that all is well. It waits for no lock: a frozen relay may hold the row.
CREATE FUNCTION outboxd.capture_verify(the_name text, the_slot text, the_publication text, the_source text, streams boolean)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen record;
BEGIN
    SELECT * INTO seen FROM outboxd.capture_examine(the_name, the_slot, the_publication, the_source);
    IF seen.new_gap IS NOT NULL OR streams AND seen.fault IS NULL THEN
        PERFORM FROM outboxd.capture WHERE slot = the_slot AND identity = seen.was FOR UPDATE SKIP LOCKED;
        IF FOUND AND seen.new_gap IS NOT NULL THEN
            UPDATE outboxd.capture SET gap = seen.new_gap WHERE slot = the_slot;
        ELSIF FOUND THEN
            UPDATE outboxd.capture SET source = the_source, publication = the_publication, verified_lsn = lsn
            WHERE slot = the_slot;
            PERFORM outboxd.capture_remember(the_slot, seen.found_now) WHERE seen.was <> seen.found_now;
        END IF;
    END IF;
    RETURN seen.fault;
END $$;

-- A person's word that a gap is empty or may stay. Capture goes on with what the slot still has.
CREATE FUNCTION outboxd.capture_accept(the_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c outboxd.capture;
    found_now jsonb;
    fault text;
BEGIN
    SELECT * INTO c FROM outboxd.capture WHERE name = the_name AND lsn IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'no outbox named % is captured; `outboxd status` lists those that are', the_name;
    END IF;
    found_now := outboxd.capture_identity(c.source, c.publication);
    IF found_now ->> 'obstacle' IS NOT NULL THEN
        RAISE '%; mend that first', found_now ->> 'obstacle';
    END IF;
    UPDATE outboxd.capture SET lsn = s.confirmed_flush_lsn, inserts = 0 FROM pg_replication_slots s
    WHERE slot = c.slot AND s.slot_name = c.slot AND s.confirmed_flush_lsn IS NOT NULL
      AND (s.confirmed_flush_lsn > lsn OR lsn > pg_current_wal_insert_lsn() OR identity -> 'cluster' <> found_now -> 'cluster');
    -- In another cluster, the old numbers may be those of other tables.
    UPDATE outboxd.capture
    SET gap = NULL, last_error = NULL,
        relations = CASE WHEN identity -> 'cluster' = found_now -> 'cluster' THEN relations ELSE ARRAY[]::oid[] END
    WHERE slot = c.slot;
    PERFORM outboxd.capture_remember(c.slot, found_now);
    fault := outboxd.capture_fault(c.name, c.slot, c.publication, c.source);
    IF fault IS NOT NULL THEN
        RAISE '%', fault;
    END IF;
END $$;

-- Version 1 kept no identity. Its relay wrote the row every few seconds, so a later listing is one that it never saw.
UPDATE outboxd.capture c
SET identity = outboxd.capture_identity(source, publication),
    gap = (SELECT format('%s was added to the publication %s after a relay last read it', source, publication)
           FROM outboxd.capture_identity(source, publication) i,
                outboxd.capture_memberships((i ->> 'table')::oid, (i ->> 'publication')::oid) m
           HAVING bool_and(age(m.listed_xid) BETWEEN 0 AND age(c.xmin) - 1))
WHERE lsn IS NOT NULL;
SELECT outboxd.capture_remember(slot, identity) FROM outboxd.capture WHERE identity ->> 'table' IS NOT NULL;
