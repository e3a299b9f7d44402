-- A row for each table whose inserts are events.
WITH claimed AS (
    UPDATE outboxd.capture SET sender = $2, name = {name}, last_error = NULL
    WHERE slot = {slot} AND outboxd.fence($1)
    RETURNING lsn, inserts, relations)
SELECT lsn, inserts, relation FROM claimed LEFT JOIN unnest(relations) relation ON true
