WITH {dead_batch}, removed AS (
    {remove}
    WHERE {seq} = ANY (ARRAY(SELECT seq FROM batch)) AND {pending}
      AND EXISTS (SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0)
      AND outboxd.use_roles_search_path()
), cleared AS (
    UPDATE outboxd.parked SET state = 'cleared', releasing = true, response = NULL
    WHERE outbox = {outbox} AND seq = ANY (ARRAY(SELECT seq FROM batch))
)
SELECT count(*), max(seq) FROM batch
