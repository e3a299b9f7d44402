-- Version 2 begins by locking the schema's tables, all at once, so that it cannot deadlock with a running relay.

-- Writers queue behind a lock that is waited for, so this waits only briefly, and often.
CREATE FUNCTION outboxd.lock_all_politely(targets regclass[], mode text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '30s' AS $$
DECLARE
    names constant text := array_to_string(targets, ', ');
BEGIN
    -- Writers pass this one. Autovacuum gives way to it, which it would not do for a brief wait.
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', names);
    SET LOCAL lock_timeout = '100ms';
    FOR attempt IN 1..60 LOOP
        BEGIN
            EXECUTE format('LOCK TABLE %s IN %s MODE', names, mode);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    RAISE '% is never free of long transactions (now: process %); run this again when they have ended',
        CASE cardinality(targets) WHEN 1 THEN names ELSE 'the schema outboxd' END,
        (SELECT string_agg(DISTINCT coalesce(pid::text, 'of a prepared one'), ', ') FROM pg_locks
         WHERE relation = ANY (targets) AND pid IS DISTINCT FROM pg_backend_pid());
END $$;

CREATE OR REPLACE FUNCTION outboxd.lock_politely(target regclass, mode text) RETURNS void
RETURN outboxd.lock_all_politely(ARRAY[target], mode);

-- The tables that applications use come first, since they are the likeliest to be busy.
DO $$ BEGIN
    PERFORM outboxd.lock_all_politely(array_agg(oid ORDER BY relname NOT IN ('outbox', 'inbox'), oid), 'ACCESS EXCLUSIVE')
    FROM pg_class WHERE relnamespace = 'outboxd'::regnamespace AND relkind = 'r' AND pg_has_role(relowner, 'USAGE');
END $$;
