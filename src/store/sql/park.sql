-- $2: a JSON array, whose errors and responses are in base64. $3: dead letters hold their keys. $4: the reply inbox.
-- An element's `writer` is the transaction that wrote the version of the row that is meant, or NULL for any.
WITH given AS (
    SELECT * FROM json_to_recordset($2) AS j (seq bigint, id text, writer xid, dead boolean, class text, attempts integer,
        delay_us bigint, first_failure_us bigint, failed_before boolean, needs_token boolean, may_have_arrived boolean,
        payload_digest bigint, error text, response text, correlation_id text)
    WHERE (SELECT outboxd.fence($1)) AND outboxd.use_roles_search_path()
), found AS (
    -- An operator who skipped the event meanwhile has the last word, but a replay must know of this attempt.
    SELECT r.*, seq, id, dead OR was_dead AS dead, CASE WHEN was_dead AND NOT dead THEN 'skipped' ELSE class END AS class,
           attempts, first_failure_us, failed_before, needs_token, may_have_arrived, payload_digest,
           now() + delay_us * interval '1 microsecond' AS next_attempt_at,
           outboxd.readable(decode(error, 'base64')) AS error, decode(response, 'base64') AS response,
           outboxd.readable(decode(correlation_id, 'base64')) AS correlation_id
    FROM given g, LATERAL (
        SELECT {topic} AS topic, {key} AS key, {type} AS type, {lane} AS lane, {fingerprint} AS fingerprint,
               EXISTS (SELECT FROM outboxd.parked p
                       WHERE p.outbox = {outbox} AND {is_parked_row} AND p.state = 'dead' OFFSET 0) AS was_dead,
               EXISTS (SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.seq = {seq}
                       AND coalesce(p.holds AND p.key <> coalesce({key}, '') COLLATE "C", false) OFFSET 0) AS frees_other_key
        FROM {table} e
        WHERE {seq} = g.seq AND {id} = g.id AND coalesce(e.xmin = g.writer, true) AND {pending} LIMIT 1) r
), written AS (
    INSERT INTO outboxd.parked AS p (outbox, seq, event_id, topic, key, lane, transport, state, releasing, class, error,
        response, correlation_id, attempts, first_failure_us, failed_before, needs_token, may_have_arrived, next_attempt_at,
        fingerprint, payload_digest)
    SELECT {outbox}, seq, id, topic, key, lane, {transport}, CASE WHEN dead THEN 'dead' ELSE 'waiting' END,
           dead AND NOT $3, class, error, response, correlation_id, attempts, first_failure_us, failed_before,
           needs_token, may_have_arrived, next_attempt_at, fingerprint, payload_digest
    FROM found
    ON CONFLICT (outbox, seq) DO UPDATE SET
        (event_id, topic, key, lane, transport, state, holds, releasing, class, error, response, correlation_id, attempts,
         first_failure_us, failed_before, needs_token, may_have_arrived, parked_at, next_attempt_at, is_replay,
         fingerprint, payload_digest) =
        (excluded.event_id, excluded.topic, excluded.key, excluded.lane, excluded.transport, excluded.state, true,
         excluded.releasing, excluded.class, excluded.error, excluded.response, excluded.correlation_id, excluded.attempts,
         excluded.first_failure_us, excluded.failed_before, excluded.needs_token, excluded.may_have_arrived, now(),
         excluded.next_attempt_at, false, excluded.fingerprint, excluded.payload_digest)
    WHERE p.state <> 'dead' OR excluded.state = 'dead' OR p.event_id <> excluded.event_id
       OR p.fingerprint <> excluded.fingerprint
    RETURNING seq
), resolved AS (
    -- The doubt moves to the parked row, where a replay can lift it.
    UPDATE outboxd.doubt d SET seqs = d.seqs - mine.seqs
    FROM (SELECT range_agg(int8range(seq, seq, '[]')) AS seqs FROM found JOIN written USING (seq)
          WHERE may_have_arrived) mine
    WHERE d.outbox = {outbox} AND d.relay IS NULL AND d.seqs && mine.seqs
){record_failure}
SELECT (SELECT count(*) FROM written) - (SELECT count(*) FROM found WHERE frees_other_key),
       count(outboxd.report_dead_letter($4, id, key, topic, type, {transport}, class, error, response, may_have_arrived))
FROM found WHERE dead AND NOT was_dead AND $4::text IS NOT NULL AND seq IN (SELECT seq FROM written)
