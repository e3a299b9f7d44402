WITH asked AS (
    SELECT ctid, seq FROM outboxd.parked p WHERE outbox = {outbox} AND releasing AND {mine} ORDER BY seq LIMIT 10000
)
SELECT array_agg(ctid), array_agg(seq), min(seq), EXISTS (SELECT FROM outboxd.parked WHERE outbox = {outbox}),
       CASE WHEN count(*) = 10000 THEN 0 ELSE (
           SELECT (extract(epoch FROM next_attempt_at - now()) * 1e6)::bigint FROM outboxd.parked p
           WHERE outbox = {outbox} AND state = 'waiting' AND next_attempt_at > now() AND {mine}
           ORDER BY next_attempt_at LIMIT 1) END
FROM asked;

-- The application may have put the row off since it was parked, or given it a topic of another transport's.
COPY (SELECT r.*, {doubt_of_p}, p.may_have_arrived OR {looks_up} AND p.is_replay, p.payload_digest, p.first_failure_us,
             p.failed_before, p.needs_token, p.class = 'rejected' AND NOT p.is_replay
      FROM outboxd.parked p, LATERAL (
          SELECT {row}, p.attempts, CASE WHEN {next_attempt_at} > now() + interval '1s'
                                          AND (p.class <> 'deferred' OR p.attempts = 0 OR {scheduled_at} > now()) THEN {wait} END
          FROM {table} e WHERE {is_parked_row} AND {pending} AND coalesce({routed}, false) OFFSET 0) r
      WHERE p.outbox = {outbox} AND p.state = 'waiting' AND p.next_attempt_at <= now() AND {mine}
        AND ({with_charged} OR NOT p.needs_token) AND NOT coalesce(p.seq = ANY ({in_hand}), false)
        AND NOT EXISTS (SELECT FROM outboxd.parked h
                        WHERE h.holds AND h.key_hash = p.key_hash AND h.seq < p.seq
                          AND coalesce(h.outbox = p.outbox AND h.key = p.key AND {holder_routed}, false) OFFSET 0)
      ORDER BY p.next_attempt_at LIMIT {limit}) TO STDOUT (FORMAT binary);
