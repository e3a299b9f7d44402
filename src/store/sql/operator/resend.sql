-- $1: only count. An event that was sent again before is kept twice, and goes once, in its first place.
WITH chosen AS (
    SELECT min(seq) AS seq FROM outboxd.delivered WHERE {chosen}
    GROUP BY id, topic, key, sha256(coalesce(payload_bytes, outboxd.bytes_of(payload)))
), written AS (
    INSERT INTO outboxd.outbox (id, foreign_id, topic, key, key_is_hex, type, payload, payload_bytes, foreign_headers,
                                created_at)
    SELECT CASE WHEN is_uuid THEN id::uuid ELSE gen_random_uuid() END, CASE WHEN NOT is_uuid THEN id END, topic, key,
           key_is_hex, type, payload, payload_bytes, headers, coalesce(created_at, now())
    FROM outboxd.delivered JOIN chosen USING (seq),
         LATERAL (SELECT id COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' AS is_uuid) shape
    WHERE NOT $1 AND outboxd.use_roles_search_path() ORDER BY seq
)
SELECT count(*) FROM chosen
