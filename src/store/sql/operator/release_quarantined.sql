-- $1: the most rows. $2, $3: who, and what (replay or discard). $4, $5: a new payload and more headers, or NULL.
-- A replayed message keeps its place in its key's order. Of a discarded one the id stays, like that of a processed one.
WITH batch AS MATERIALIZED (
    SELECT ctid AS address, inbox, message_id, key FROM outboxd.inbox m
    WHERE m.quarantined_at IS NOT NULL AND {chosen}
      -- The application's triggers on the inbox expect the role's own search path. Our names are bound by now.
      AND (SELECT set_config('search_path', NULL, true) IS NOT NULL)
    ORDER BY inbox, seq LIMIT $1::integer FOR UPDATE
), recorded AS (
    INSERT INTO outboxd.action (actor, action, event_id, topic, key, remark)
    SELECT $2, $3::text, message_id, 'inbox:' || inbox, key,
           concat_ws(', ', 'class quarantined', CASE WHEN $4::bytea IS NOT NULL THEN 'new payload' END,
                     CASE WHEN $5::jsonb IS NOT NULL THEN 'new headers' END)
    FROM batch
), replayed AS (
    UPDATE outboxd.inbox
    SET quarantined_at = NULL, attempts = 0, next_attempt_at = NULL, headers = coalesce(headers || $5, headers, $5),
        payload = CASE WHEN $4 IS NULL THEN payload ELSE outboxd.text_or_null($4) END,
        payload_bytes = CASE WHEN $4 IS NULL THEN payload_bytes WHEN outboxd.text_or_null($4) IS NULL THEN $4 END
    WHERE $3 = 'replay' AND ctid = ANY (ARRAY(SELECT address FROM batch))
    RETURNING 1
), discarded AS (
    UPDATE outboxd.inbox
    SET quarantined_at = NULL, processed_at = now(), emptied = true,
        key = NULL, payload = NULL, payload_bytes = NULL, headers = NULL, last_error = NULL
    WHERE $3 = 'discard' AND ctid = ANY (ARRAY(SELECT address FROM batch))
    RETURNING 1
)
SELECT (SELECT count(*) FROM replayed) + (SELECT count(*) FROM discarded)
