-- Every column that the table with the oid $1 ever had, in order and so with no gaps. $2: the name that it had.
-- The WAL has each of them from its addition on, unless it is dropped, generated, or left out by a publication's list of
-- columns, which PostgreSQL 14 does not have.
SELECT attnum, CASE WHEN NOT attisdropped THEN attname END,
       attisdropped OR attgenerated <> '' OR EXISTS (
           SELECT FROM pg_publication_rel r
           WHERE r.prrelid = attrelid AND to_jsonb(r) ->> 'prattrs' !~ ('[[:<:]]' || attnum::text || '[[:>:]]')),
       attrelid = (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                   WHERE format('%I.%I', n.nspname, c.relname) = $2)
FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 ORDER BY attnum
