-- A lock that is only asked for stops readers as well: they queue behind it.
SELECT usename, relation::regclass, pid FROM pg_locks l JOIN pg_stat_activity a USING (pid) JOIN pg_class c ON c.oid = relation
WHERE l.database = a.datid AND a.datname = current_database() AND mode = 'AccessExclusiveLock' AND relkind IN ('r', 'p')
  AND relpersistence <> 't'
ORDER BY granted DESC, xact_start LIMIT 1
