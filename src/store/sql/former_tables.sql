-- The tables that held rows of outbox $1 at its last reading, and are no part of it now; without their partitions.
-- For each: whether it was the whole outbox, and whether we may read it.
SELECT c.oid::regclass, c.oid = o.relations[1],
       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE')
FROM outboxd.origin o JOIN pg_class c ON c.oid = ANY (o.relations)
WHERE o.outbox = $1 AND o.recorded_in = o.tableoid AND c.oid <> ALL ((SELECT outboxd.family_of($1::regclass))::oid[])
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent = ANY (o.relations))
