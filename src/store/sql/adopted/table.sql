-- $1: a table's name, as SQL would spell it. It alone is looked up on the role's own search path.
SELECT format('%I.%I', n.nspname, c.relname), quote_ident(n.nspname), c.relname, c.relkind IN ('r', 'p'),
       c.relkind = 'p', c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid), c.oid
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = (SELECT to_regclass($1) FROM set_config('search_path', NULL, true))
