-- The oid of outboxd.origin, which a restore from a dump changes. No row until it can hold a mapping.
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
WHERE n.nspname = 'outboxd' AND c.relname = 'origin' AND a.attname = 'mapping'
