-- The columns of table $1 whose type, or the type under their domain, is an extension's.
SELECT attname FROM pg_attribute JOIN pg_type declared ON declared.oid = atttypid
     JOIN pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
WHERE attrelid = $1::regclass AND attnum > 0 AND t.typtype = 'b' AND t.typcategory <> 'A'
  AND t.typnamespace <> 'pg_catalog'::regnamespace
