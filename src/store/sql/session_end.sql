-- RESET forgets that a setting was ever made, which leaves a pooler's connection as it was.
DO $$
DECLARE
    name pg_catalog.text;
    former pg_catalog.text;
BEGIN
    FOREACH name IN ARRAY ARRAY['statement_timeout', 'lock_timeout', 'transaction_timeout', 'search_path'] LOOP
        former := pg_catalog.current_setting(pg_catalog.textcat('outboxd.former_', name), true);
        CONTINUE WHEN former IS NULL;
        EXECUTE pg_catalog.textcat('RESET ', name);
        IF pg_catalog.textne(pg_catalog.current_setting(name), former) THEN
            PERFORM pg_catalog.set_config(name, former, false);
        END IF;
    END LOOP;
END $$;
