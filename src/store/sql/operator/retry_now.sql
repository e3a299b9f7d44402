-- $1: by transport, {"timeout_ms"}. A request with no answer may still be running, and a lookup before its timeout
-- could miss it, so that wait stays. So does that of an event which its application scheduled.
WITH unsettled AS (
    UPDATE outboxd.parked p SET next_attempt_at = now() WHERE outbox = {outbox} AND state = 'unsettled' AND {chosen}
), found AS (
    UPDATE outboxd.parked p
    SET next_attempt_at = least(next_attempt_at, CASE
        WHEN may_have_arrived AND NOT EXISTS (
            SELECT FROM outboxd.relay WHERE report -> 'transports' -> {parked_transport} ->> 'looks_up' = 'false')
        THEN greatest(now(), parked_at + ($1::json -> {parked_transport} ->> 'timeout_ms')::bigint * interval '1ms')
        ELSE now() END)
    WHERE outbox = {outbox} AND state = 'waiting' AND next_attempt_at > now() AND {chosen}
      AND (class <> 'deferred' OR attempts > 0 AND NOT may_have_arrived)
    RETURNING seq, class, attempts, next_attempt_at, error
){record_failure}
SELECT count(*) FROM found
