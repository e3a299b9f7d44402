-- What `init` needs to prepare an application's own outbox table.

-- Numbers for the rows that were pending before their table had any. They come before all others.
CREATE SEQUENCE outboxd.backlog_seq INCREMENT -1;

-- Writers queue behind a lock that is waited for, so this waits only briefly, and often.
CREATE FUNCTION outboxd.lock_politely(target regclass, mode text) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '30s' AS $$
BEGIN
    -- Writers pass this one. Autovacuum gives way to it, which it would not do for a brief wait.
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', target);
    SET LOCAL lock_timeout = '100ms';
    FOR attempt IN 1..60 LOOP
        BEGIN
            EXECUTE format('LOCK TABLE %s IN %s MODE', target, mode);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    RAISE '% is never free of long transactions (now: process %); run this again when they have ended', target,
        (SELECT string_agg(DISTINCT coalesce(pid::text, 'of a prepared one'), ', ') FROM pg_locks
         WHERE relation = target AND pid IS DISTINCT FROM pg_backend_pid());
END $$;
