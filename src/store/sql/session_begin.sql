-- For statements that cannot run in one of our transactions. session_end.sql puts the settings back.
SELECT pg_catalog.set_config(pg_catalog.textcat('outboxd.former_', name), pg_catalog.current_setting(name), false),
       pg_catalog.set_config(name, value, false)
FROM (VALUES ('search_path', 'pg_catalog, pg_temp'), ('statement_timeout', '0'), ('lock_timeout', '0'),
             ('transaction_timeout', '0')) AS wanted (name, value)
WHERE pg_catalog.current_setting(name, true) IS NOT NULL;
