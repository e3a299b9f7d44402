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
-- A reply has its event's id. A short one may have been another event's, so where it is taken, the reply gets a longer.
SELECT (SELECT count(*) FROM settled), count(
    CASE WHEN NOT outboxd.inbox_put($7, id, key, coalesce(receipt, ''), reply_headers) THEN
        CASE WHEN fingerprint IS NOT NULL THEN outboxd.inbox_put(
            $7, id || '/' || to_hex(hashtextextended({outbox}, fingerprint)), key, coalesce(receipt, ''), reply_headers) END END)
FROM answered, jsonb_build_object('outcome', 'delivered', 'event-id', id, 'topic', topic, 'type', type,
                                  'transport', {transport}, 'summary', outcome) AS reply_headers
WHERE $7 IS NOT NULL
