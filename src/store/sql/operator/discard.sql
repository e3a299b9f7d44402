WITH {dead_batch}, removed AS (
    {remove}
    WHERE {seq} = ANY (ARRAY(SELECT seq FROM batch)) AND {pending}
      AND coalesce(({seq}::bigint, {id} COLLATE "C") IN (SELECT seq, event_id COLLATE "C" FROM batch), false)
), cleared AS (
    UPDATE outboxd.parked SET state = 'cleared', releasing = true, response = NULL
    WHERE outbox = {outbox} AND seq = ANY (ARRAY(SELECT seq FROM batch))
)
SELECT count(*), max(seq) FROM batch
