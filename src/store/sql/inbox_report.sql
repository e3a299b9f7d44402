-- $1 inbox; $2 to $4 its retry settings; $5 to $7 counts to add; $8 receiver, $9 it is leaving, $10 lag, $11 problem.
WITH state AS (
    INSERT INTO outboxd.inbox_state AS s (inbox, max_attempts, backoff_base, backoff_cap, received, duplicates, refused)
    SELECT $1::text, $2::integer, $3 * interval '1ms', $4 * interval '1ms', $5::bigint, $6::bigint, $7::bigint
    -- An idle inbox writes nothing durable.
    WHERE $5 + $6 + $7 > 0 OR NOT EXISTS (
        SELECT FROM outboxd.inbox_state
        WHERE (inbox, max_attempts, backoff_base, backoff_cap) = ($1, $2, $3 * interval '1ms', $4 * interval '1ms'))
    ON CONFLICT (inbox) DO UPDATE
    SET max_attempts = excluded.max_attempts, backoff_base = excluded.backoff_base, backoff_cap = excluded.backoff_cap,
        received = s.received + excluded.received, duplicates = s.duplicates + excluded.duplicates,
        refused = s.refused + excluded.refused
), gone AS (
    DELETE FROM outboxd.inbox_receiver
    WHERE inbox = $1 AND CASE WHEN receiver = $8::uuid THEN $9::boolean ELSE seen_at < now() - interval '1min' END
)
INSERT INTO outboxd.inbox_receiver (inbox, receiver, lag, problem, seen_at)
SELECT $1, $8, CASE WHEN $10::bigint >= 0 THEN $10 END,
       coalesce(outboxd.text_or_null($11), encode($11, 'escape')), now()
WHERE $8 IS NOT NULL AND NOT $9
ON CONFLICT (inbox, receiver) DO UPDATE SET lag = excluded.lag, problem = excluded.problem, seen_at = excluded.seen_at
