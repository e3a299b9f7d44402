-- One step of keep_delivered. $1: the transport. $2: how long, in milliseconds. $3: the most rows. $4: every
-- transport. What was delivered under a name that is gone goes by the transport that takes its topic today.
WITH RECURSIVE names (name) AS (
    SELECT min(transport) FROM outboxd.delivered
    UNION ALL
    SELECT (SELECT min(transport) FROM outboxd.delivered WHERE transport > name) FROM names WHERE name IS NOT NULL
), expired AS (
    DELETE FROM outboxd.delivered WHERE seq = ANY (ARRAY(
        SELECT seq FROM names, LATERAL (
            SELECT seq FROM outboxd.delivered
            WHERE transport = name AND delivered_at < now() - $2::bigint * interval '1ms' AND (name = $1 OR {routed})
            ORDER BY delivered_at LIMIT $3::integer) old
        WHERE name = $1 OR name <> ALL ($4::text[]) LIMIT $3::integer))
    RETURNING 1
)
SELECT count(*) FROM expired
