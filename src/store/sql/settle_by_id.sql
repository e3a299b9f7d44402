-- $2 to $5 run in step: seq, id, outcome, receipt. $6: keep the events. $7: the inbox for replies, or NULL.
WITH settled AS (
    {remove}
    WHERE {seq} = ANY ((SELECT $2::bigint[])::bigint[]) AND coalesce({id} = ANY ($3::text[]), false) AND {pending}
      AND (SELECT outboxd.fence($1))
    RETURNING {seq} AS seq, {id} AS id, {topic} AS topic, {key} AS key, {type} AS type,
              CASE WHEN $6 THEN {payload} END AS payload, CASE WHEN $6 THEN {payload_bytes} END AS payload_bytes,
              {headers} AS headers, {created_at} AS created_at
), cleared AS (
    UPDATE outboxd.parked SET state = 'cleared', releasing = true, response = NULL
    WHERE outbox = {outbox} AND seq = ANY ($2::bigint[]) AND coalesce(event_id = ANY ($3::text[]), false)
), answered AS (
    SELECT s.*, outboxd.readable(given.outcome) AS outcome, given.receipt
    FROM settled s JOIN unnest($2::bigint[], $4::bytea[], $5::bytea[]) AS given (seq, outcome, receipt) USING (seq)
    WHERE $6 OR $7::text IS NOT NULL
    ORDER BY seq
), kept AS (
    INSERT INTO outboxd.delivered (outbox, transport, id, topic, key, type, payload, payload_bytes, headers, created_at,
                                   outcome, receipt, receipt_bytes)
    SELECT {outbox}, {transport}, id, topic, key, type, payload, payload_bytes, headers, created_at, outcome, as_text,
           CASE WHEN as_text IS NULL THEN receipt END
    FROM answered, outboxd.text_or_null(receipt) AS as_text WHERE $6
)
SELECT count(outboxd.inbox_put($7, id, key, coalesce(receipt, ''), jsonb_build_object(
    'outcome', 'delivered', 'event-id', id, 'topic', topic, 'type', type, 'transport', {transport}, 'summary', outcome)))
FROM answered WHERE $7 IS NOT NULL
