-- $9: what this relay knows of each transport. A time that lies ahead is from before the clock was set back.
WITH clock AS (
    SELECT (extract(epoch FROM now()) * 1e6)::bigint AS now_us
), shared AS (
    INSERT INTO outboxd.transport AS t (name, alive_us, looks_up)
    SELECT key, seen.alive_us, seen.looks_up
    FROM json_each($9), json_to_record(value) AS seen (alive_us bigint, looks_up boolean), clock
    WHERE NOT EXISTS (SELECT FROM outboxd.transport
                      WHERE name = key AND alive_us BETWEEN seen.alive_us AND now_us + 1000000 AND looks_up = seen.looks_up)
    ORDER BY key
    ON CONFLICT (name) DO UPDATE SET alive_us = excluded.alive_us, looks_up = excluded.looks_up
)
SELECT h.owned, h.share, o.refreshes, o.retries, v.version, v.usable_from,
       (SELECT json_object_agg(name, json_build_object('paused', paused_at IS NOT NULL, 'alive_us', alive_us))
        FROM outboxd.transport), now_us
FROM outboxd.heartbeat($1, $2, $3, $4, $5::bigint * interval '1 microsecond', $6, $7, $8) h, outboxd.orders o,
     outboxd.schema_version v, clock
