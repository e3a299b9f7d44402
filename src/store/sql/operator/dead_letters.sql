-- An outbox has no index on keys, so one pass over it counts the events behind all dead letters.
WITH dead AS MATERIALIZED (
    SELECT seq, event_id, topic, key, class, error, attempts, correlation_id, parked_at, may_have_arrived,
           holds AND NOT releasing AS holding, {parked_transport} AS transport
    FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.state = 'dead' AND {chosen}
), behind AS (
    SELECT r.seq, count(*) FILTER (WHERE p.seq IS NULL) OVER (PARTITION BY r.key, r.transport ORDER BY r.seq DESC) AS held
    FROM (SELECT {seq} AS seq, {key} COLLATE "C" AS key, {transport_name} AS transport FROM {table} e
          WHERE {pending} AND {seq} >= (SELECT min(seq) FROM dead WHERE holding)) r
         LEFT JOIN outboxd.parked p ON p.outbox = {outbox} AND p.seq = r.seq AND p.state = 'dead'
    WHERE r.transport IS NOT NULL AND r.key IN (SELECT key COLLATE "C" FROM dead WHERE holding)
)
SELECT json_build_object(
    'id', event_id, 'outbox', {outbox_name}, 'transport', transport, 'topic', topic, 'key', key, 'class', class,
    'error', error, 'attempts', attempts, 'correlation_id', correlation_id, 'may_have_arrived', may_have_arrived,
    'held', CASE WHEN holding THEN coalesce(held, 0) ELSE 0 END, 'dead_since', parked_at,
    'age_seconds', round(extract(epoch FROM now() - parked_at)))
FROM dead LEFT JOIN behind USING (seq) ORDER BY seq
