-- The tables that hold the rows of table $1, with $1 itself last.
WITH RECURSIVE family (oid) AS (
    SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
SELECT format('%I.%I', n.nspname, c.relname), quote_ident(n.nspname), c.relname
FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' ORDER BY c.oid = $1::regclass, 1
