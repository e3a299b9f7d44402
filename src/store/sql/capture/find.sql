-- $1: an outbox's name. $2, $3: the slot and publication that its section gives, or NULL. What is recorded wins.
SELECT f.slot, f.publication, (SELECT active_pid FROM pg_replication_slots WHERE slot_name = f.slot),
       CASE WHEN p.oid IS NOT NULL THEN
           -- The tables of others keep it, unless outboxd named it and there is just one.
           (SELECT coalesce(bool_and(coalesce(pg_partition_root(r.oid), r.oid) = ANY (f.relations)), false)
                   OR count(*) <= (f.relations IS NULL OR starts_with(p.pubname, 'outboxd_'))::integer
            FROM pg_publication_tables t JOIN pg_namespace n ON n.nspname = t.schemaname
            JOIN pg_class r ON r.relnamespace = n.oid AND r.relname = t.tablename WHERE t.pubname = p.pubname)
           AND NOT EXISTS (SELECT FROM outboxd.capture WHERE publication = f.publication AND slot <> f.slot) END,
       pg_has_role(p.pubowner, 'USAGE')
FROM (SELECT slot, publication, relations, (slot IS DISTINCT FROM $2)::integer AS rank FROM outboxd.capture
      WHERE name = $1 OR slot = $2
      UNION ALL
      SELECT $2, $3, NULL, 2 WHERE $2 IS NOT NULL
      ORDER BY rank LIMIT 1) f
LEFT JOIN pg_publication p ON p.pubname = f.publication
