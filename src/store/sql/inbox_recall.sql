-- Those of the ids $2 that the inbox $1 holds: the index of each, its payload in base64, and when it was received.
SELECT wanted.n - 1, encode(coalesce(m.payload_bytes, outboxd.bytes_of(m.payload)), 'base64'),
       (extract(epoch FROM m.received_at) * 1e6)::bigint
FROM unnest($2::bytea[]) WITH ORDINALITY AS wanted (id, n), LATERAL (
    SELECT payload, payload_bytes, received_at FROM outboxd.inbox
    WHERE inbox = $1 AND message_id = outboxd.inbox_label(wanted.id, outboxd.text_or_null(wanted.id)) OFFSET 0) AS m
