-- The chosen kept deliveries, in the terms of event.sql.
SELECT json_build_object(
    'id', id, 'transport', transport, 'topic', topic, 'key', key, 'type', type, 'state', 'delivered',
    'created_at', created_at, 'delivered_at', delivered_at, 'outcome', outcome {content})
FROM (SELECT *, coalesce(receipt_bytes, outboxd.bytes_of(receipt)) AS response FROM outboxd.delivered) d
WHERE {chosen} ORDER BY seq
