-- $1: who. $2: by transport, {"continues": its dead letters hold no key, "reply_inbox"}.
WITH found AS (
    SELECT r.*, 'skipped' AS class, coalesce(p.attempts, 0) AS attempts, now() AS next_attempt_at,
           concat_ws('; the last error was: ', 'skipped by ' || $1, p.error) AS error, $2::json -> r.transport AS settings
    FROM (SELECT {seq}::bigint AS seq, {id} AS id, {topic} AS topic, {key} AS key, {type} AS type, {lane} AS lane,
                 {transport_name} AS transport, {fingerprint} AS fingerprint,
                 (SELECT p.seq FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0) AS parked_seq
          FROM {table} e WHERE {pending} AND {chosen}) r
         LEFT JOIN outboxd.parked p ON p.outbox = {outbox} AND p.seq = r.parked_seq AND p.state <> 'cleared'
    WHERE coalesce(p.state, 'waiting') = 'waiting' AND outboxd.use_roles_search_path()
), written AS (
    INSERT INTO outboxd.parked AS p (outbox, seq, event_id, topic, key, lane, transport, state, releasing, class, error,
                                     attempts, fingerprint)
    SELECT {outbox}, seq, id, topic, key, lane, transport, 'dead', coalesce(settings ->> 'continues' = 'true', false),
           class, error, attempts, fingerprint
    FROM found
    ON CONFLICT (outbox, seq) DO UPDATE SET
        (event_id, topic, key, lane, state, holds, releasing, class, error, may_have_arrived, parked_at, fingerprint) =
        (excluded.event_id, excluded.topic, excluded.key, excluded.lane, 'dead', true, excluded.releasing,
         excluded.class, excluded.error, p.may_have_arrived AND p.state <> 'cleared', now(), excluded.fingerprint)
), doubted AS (
    -- A relay that has it in hand may be sending it. That doubt cannot go on the parked row: a replay would make the
    -- row a retry, which only the head of a key may be.
    INSERT INTO outboxd.doubt (outbox, seqs, digested_seqs, payload_digests)
    SELECT {outbox}, int8multirange(int8range(seq, seq, '[]')), d.digested_seqs, d.payload_digests
    FROM found JOIN outboxd.doubt d ON d.outbox = {outbox} AND d.relay IS NOT NULL AND seq <@ d.seqs
), recorded AS (
    INSERT INTO outboxd.action (actor, action, outbox, transport, event_id, topic, key)
    SELECT $1, 'skip', {outbox}, transport, id, topic, key FROM found
){record_failure}
SELECT CASE WHEN settings ->> 'reply_inbox' <> '' THEN
    outboxd.report_dead_letter(settings ->> 'reply_inbox', id, key, topic, type, transport, class, error, NULL) END
FROM found
