-- How settle_and_record.sql begins for rows that are to be removed.
removed AS (
    {settle_by_address}
    RETURNING {settled_columns}, {stays_pending} AS stays
), settled AS (
    SELECT * FROM removed WHERE stays IS NOT TRUE
), cleared AS (
    UPDATE outboxd.parked SET state = 'cleared', releasing = true, response = NULL
    WHERE outbox = {outbox} AND seq = ANY (ARRAY(SELECT seq FROM settled))
)
