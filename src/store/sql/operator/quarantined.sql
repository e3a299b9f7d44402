-- Rows like those of dead_letters.sql.
WITH stuck AS MATERIALIZED (
    SELECT seq, inbox, message_id, key, last_error, attempts, headers ->> 'correlation-id' AS correlation_id,
           quarantined_at
    FROM outboxd.inbox m WHERE m.quarantined_at IS NOT NULL AND {chosen}
), behind AS (
    SELECT seq, count(*) FILTER (WHERE quarantined_at IS NULL) OVER (PARTITION BY inbox, key ORDER BY seq DESC) AS held
    FROM outboxd.inbox WHERE processed_at IS NULL AND (inbox, key) IN (SELECT inbox, key FROM stuck)
)
SELECT json_build_object(
    'id', message_id, 'inbox', inbox, 'topic', 'inbox:' || inbox, 'key', key, 'class', 'quarantined',
    'error', last_error, 'attempts', attempts, 'correlation_id', correlation_id, 'held', coalesce(held, 0),
    'dead_since', quarantined_at, 'age_seconds', round(extract(epoch FROM now() - quarantined_at)))
FROM stuck LEFT JOIN behind USING (seq) ORDER BY inbox, seq
