-- Only the very row versions that a review saw. If this arrives late, after its relay gave up on it, then the next
-- review has released those already, and no key is let go behind the back of the relay that reads it.
WITH cleared AS (
    DELETE FROM outboxd.parked
    WHERE ctid = ANY ((SELECT $1::tid[])::tid[])
      AND coalesce(outbox = $3 AND seq = ANY ($2::bigint[]) AND state = 'cleared', false)
)
UPDATE outboxd.parked SET holds = false, releasing = false
WHERE ctid = ANY ((SELECT $1::tid[])::tid[])
  AND coalesce(outbox = $3 AND seq = ANY ($2::bigint[]) AND releasing AND state <> 'cleared', false)
