-- TRUNCATE and most rewrites hide a table's rows from older snapshots, such as the one that came with the slot.
SELECT FROM outboxd.capture_parts({source}::regclass) LEFT JOIN pg_class c ON c.oid = part
WHERE c.oid IS NULL OR c.relkind = 'r' AND c.relfilenode IS DISTINCT FROM pg_relation_filenode(part)
