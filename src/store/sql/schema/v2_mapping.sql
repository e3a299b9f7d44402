-- Version 2: how the application's own tables are read.

ALTER TABLE outboxd.origin ADD COLUMN mapping json;
COMMENT ON COLUMN outboxd.origin.mapping IS
    'Which columns made up the table''s events when a relay last started, so that a migration cannot change that unnoticed';

ALTER TABLE outboxd.outbox ADD COLUMN foreign_due_at timestamptz;
COMMENT ON COLUMN outboxd.outbox.foreign_due_at IS
    'Set by outboxd: the event waits until then, where it was copied from a table with due times';

-- A value as PostgreSQL prints it under fixed settings. They end with the call, so triggers see the session's own.
CREATE FUNCTION outboxd.spelled(value anyelement) RETURNS text LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET TimeZone = 'UTC' SET IntervalStyle = postgres
SET extra_float_digits = 1 SET bytea_output = hex SET lc_monetary = 'C'
AS 'SELECT concat(value)';
