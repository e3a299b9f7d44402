-- $1: a table. $2: its mapping. A table that was never read takes its origin from the row that stands for all such.
INSERT INTO outboxd.origin AS o (outbox, origin, mapping)
SELECT $1, origin, $2::json FROM outboxd.origin WHERE outbox = ''
ON CONFLICT (outbox) DO UPDATE SET mapping = excluded.mapping
WHERE o.mapping::text IS DISTINCT FROM excluded.mapping::text
