-- A cleared event is read like a fresh one. One that may have arrived stays parked instead, and so keeps its doubt,
-- unless that doubt is what the operator was asked to judge.
WITH {dead_batch}, replayed AS (
    UPDATE outboxd.parked
    SET state = CASE WHEN may_have_arrived AND class <> 'unknown' THEN 'waiting' ELSE 'cleared' END,
        releasing = NOT (may_have_arrived AND class <> 'unknown'),
        may_have_arrived = may_have_arrived AND class <> 'unknown', holds = true, response = NULL, attempts = 0,
        first_attempt_us = 0, failed_before = false, needs_token = false, next_attempt_at = now()
    WHERE outbox = {outbox} AND seq = ANY (ARRAY(SELECT seq FROM batch))
), found AS (
    SELECT seq, class, 0 AS attempts, now() AS next_attempt_at, NULL::text AS error FROM batch
){record_failure}
SELECT count(*), max(seq) FROM batch
