-- A step of replay.sql, for tables with retry columns of their own.
, reset AS (
    UPDATE {table} e SET {set_failure}
    FROM (SELECT 0 AS outboxd_attempts, now() AS outboxd_next_attempt_at, NULL::text AS outboxd_error) f
    WHERE {seq} = ANY (ARRAY(SELECT seq FROM batch)) AND {pending}
)
