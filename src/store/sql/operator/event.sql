-- The chosen rows of an outbox. {content}: nothing, or more members.
SELECT json_build_object(
    'id', id, 'outbox', {outbox_name}, 'transport', r.transport, 'topic', r.topic, 'key', r.key, 'type', type,
    'state', CASE WHEN r.state = 'pending' AND p.state = 'waiting' AND (p.class <> 'deferred' OR p.attempts > 0)
                  THEN 'retrying' ELSE r.state END,
    'created_at', created_at,
    'age_seconds', CASE WHEN isfinite(created_at) THEN round(extract(epoch FROM now() - created_at)) END,
    'attempts', coalesce(p.attempts, 0), 'class', p.class, 'error', p.error, 'correlation_id', p.correlation_id,
    'may_have_arrived', p.may_have_arrived, 'next_attempt_at', CASE WHEN p.state = 'waiting' THEN p.next_attempt_at END,
    'waits_behind', CASE WHEN r.state IN ('pending', 'held') THEN coalesce(holder, (
        SELECT event_id FROM outboxd.parked p
        WHERE p.holds AND p.key_hash = hashtextextended(r.key COLLATE "C", 0) AND p.seq < r.seq
          AND coalesce(p.state = 'waiting' AND p.outbox = {outbox} AND {parked_transport} = r.transport, false)
        LIMIT 1)) END {content})
FROM (SELECT {seq} AS seq, {id} AS id, {topic} AS topic, {key} AS key, {type} AS type, {created_at} AS created_at,
             {transport_name} AS transport, CASE WHEN {pending} THEN {state} ELSE 'delivered' END AS state,
             {holder} AS holder, {headers} AS headers, {payload} AS payload, {payload_bytes} AS payload_bytes,
             (SELECT p.seq FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0) AS parked_seq
      FROM {table} e WHERE {chosen}) r
     LEFT JOIN LATERAL (SELECT * FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.seq = r.parked_seq
                                                         AND p.state <> 'cleared' OFFSET 0) p ON true
WHERE {shown} ORDER BY r.seq LIMIT {limit}
