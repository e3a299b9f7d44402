-- One chunk of each of three slow walks. $1 to $2: below the floor, for rows that someone set back to pending.
-- From $3: for parked rows whose events someone deleted or changed. And doubts with no event left.
WITH below AS (
    SELECT {seq} AS seq, {readable} AS stray FROM {table} e
    WHERE {seq} > $1::bigint AND {seq} <= $2::bigint AND {pending} ORDER BY {seq} LIMIT 10000
), parked AS MATERIALIZED (
    SELECT p.seq, p.xmin AS writer, p.may_have_arrived, p.payload_digest, r.fingerprint, r.due_at,
           p.state <> 'cleared' AND r.is_rerouted IS NULL AS is_orphan, r.is_rerouted,
           p.state = 'unsettled' AND p.next_attempt_at <= now() AS is_unsettled
    FROM outboxd.parked p LEFT JOIN LATERAL (
        SELECT p.state = 'waiting' AND (p.topic, p.key) IS DISTINCT FROM ({topic} COLLATE "C", {key} COLLATE "C") AS is_rerouted,
               -- Version 1 of the schema had no fingerprints.
               CASE WHEN p.fingerprint IS NULL THEN {fingerprint} END AS fingerprint,
               CASE WHEN p.state = 'waiting' AND p.class = 'deferred' AND NOT p.may_have_arrived
                     AND coalesce({next_attempt_at}, now()) < p.next_attempt_at - interval '1s'
                    THEN greatest({next_attempt_at}, now()) END AS due_at
        FROM {table} e WHERE {is_parked_row} AND {pending} LIMIT 1) r ON true
    WHERE p.outbox = {outbox} AND p.seq > $3::bigint ORDER BY p.seq LIMIT 5000
), outdated AS MATERIALIZED (
    -- A cleared event that is still pending is read like a fresh one, under its new key and topic.
    SELECT *, is_orphan OR is_rerouted IS TRUE AS is_cleared FROM parked
    WHERE is_orphan OR is_rerouted OR fingerprint IS NOT NULL OR due_at IS NOT NULL
), updated AS (
    UPDATE outboxd.parked p
    SET state = CASE WHEN is_cleared THEN 'cleared' ELSE p.state END, releasing = p.releasing OR is_cleared,
        response = CASE WHEN NOT is_cleared THEN p.response END, fingerprint = coalesce(p.fingerprint, seen.fingerprint),
        next_attempt_at = coalesce(seen.due_at, p.next_attempt_at)
    FROM outdated seen
    WHERE p.outbox = {outbox} AND p.seq = seen.seq AND p.seq = ANY (ARRAY(SELECT seq FROM outdated))
      AND coalesce(p.xmin = seen.writer, false)
), doubted AS (
    INSERT INTO outboxd.doubt (outbox, seqs, digested_seqs, payload_digests)
    SELECT {outbox}, range_agg(int8range(seq, seq, '[]')), array_agg(seq), array_agg(payload_digest) FROM parked
    WHERE is_rerouted AND may_have_arrived HAVING count(*) > 0
), resolved AS (
    DELETE FROM outboxd.doubt d WHERE d.outbox = {outbox} AND d.relay IS NULL AND NOT EXISTS (
        SELECT FROM {table} e
        WHERE {seq} >= coalesce(lower(d.seqs), '-9223372036854775808') AND {seq} < upper(d.seqs) AND {pending} OFFSET 0)
)
SELECT (SELECT min(seq) FROM below WHERE stray), (SELECT max(seq) FROM below HAVING count(*) = 10000),
       (SELECT max(seq) FROM parked HAVING count(*) = 5000), (SELECT array_agg(seq) FROM parked WHERE is_unsettled AND NOT is_orphan)
