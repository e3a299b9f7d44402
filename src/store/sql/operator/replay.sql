-- A cleared event is read like a fresh one. Two kinds stay parked instead, as retries that are due. One may have
-- arrived, and keeps that doubt, unless the operator was asked to judge it. The other was sent by a transport with a
-- lookup, which asks first whatever the answer was: a gateway's error page can hide a request that got through.
WITH {dead_batch}, replayed AS (
    UPDATE outboxd.parked p
    SET (state, releasing, may_have_arrived, is_replay, next_attempt_at) = (
            SELECT CASE WHEN in_doubt OR asks_first THEN 'waiting' ELSE 'cleared' END, NOT (in_doubt OR asks_first),
                   in_doubt, true,
                   -- The plugin may have asked to wait for a request that is still running.
                   greatest(now(), CASE WHEN in_doubt AND p.class = 'rejected' THEN p.next_attempt_at END)
            FROM (SELECT p.may_have_arrived AND p.class <> 'unknown' AS in_doubt,
                         p.class <> 'skipped' AND NOT EXISTS (
                             SELECT FROM outboxd.transport WHERE name = {parked_transport} AND NOT looks_up) AS asks_first) why),
        holds = true, response = NULL, payload_digest = NULL, attempts = 0,
        first_failure_us = 0, failed_before = false, needs_token = false
    WHERE outbox = {outbox} AND seq = ANY (ARRAY(SELECT seq FROM batch))
), found AS (
    SELECT seq, class, 0 AS attempts, now() AS next_attempt_at, NULL::text AS error FROM batch
){record_failure}
SELECT count(*), max(seq) FROM batch
