-- $6: keep the events. $7: the inbox for replies, or NULL. $8 to $10 run in step: seq, outcome, receipt.
WITH {settle}, answered AS (
    SELECT s.*, outboxd.readable(given.outcome) AS outcome, given.receipt
    FROM settled s JOIN unnest($8::bigint[], $9::bytea[], $10::bytea[]) AS given (seq, outcome, receipt) USING (seq)
    WHERE $6 OR $7::text IS NOT NULL
    ORDER BY seq
), kept AS (
    INSERT INTO outboxd.delivered (outbox, transport, id, topic, key, key_is_hex, type, payload, payload_bytes, headers,
                                   created_at, outcome, receipt, receipt_bytes)
    SELECT {outbox}, {transport}, id, topic, key, key_is_hex, type, payload, payload_bytes, headers, created_at, outcome,
           as_text, CASE WHEN as_text IS NULL THEN receipt END
    FROM answered, outboxd.text_or_null(receipt) AS as_text WHERE $6
)
SELECT (SELECT count(*) FROM settled), count(outboxd.inbox_put($7, id, key, coalesce(receipt, ''), jsonb_build_object(
    'outcome', 'delivered', 'event-id', id, 'topic', topic, 'type', type, 'transport', {transport}, 'summary', outcome)))
FROM answered WHERE $7 IS NOT NULL
