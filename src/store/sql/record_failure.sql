-- A step of park.sql, for tables with retry columns of their own.
, noted AS (
    UPDATE {table} e SET {set_failure}
    FROM (SELECT seq AS outboxd_failed_seq, attempts AS outboxd_attempts, next_attempt_at AS outboxd_next_attempt_at,
                 error AS outboxd_error FROM found WHERE class <> 'deferred') f
    WHERE {seq} = f.outboxd_failed_seq AND {seq} = ANY (ARRAY(SELECT seq FROM found)) AND {pending}
      AND outboxd.use_roles_search_path()
)
