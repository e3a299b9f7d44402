-- Tries again to remove the delivered rows $1, in case what kept them has been mended. The waits double, up to an hour.
WITH due AS (
    UPDATE outboxd.parked SET next_attempt_at = now() + least(greatest(now() - parked_at, '5s'), '1h')
    WHERE outbox = {outbox} AND seq = ANY ($1::bigint[]) AND coalesce(state = 'unsettled' AND next_attempt_at <= now(), false)
    RETURNING seq
)
{remove}
WHERE {seq} = ANY (ARRAY(SELECT seq FROM due)) AND {pending} AND outboxd.use_roles_search_path()
  AND EXISTS (SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0)
