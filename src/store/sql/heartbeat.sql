-- $9: when this relay last had a confirm from each transport.
WITH confirmed AS (
    INSERT INTO outboxd.transport AS t (name, last_confirm_us)
    SELECT key, value::bigint FROM json_each_text($9)
    WHERE NOT EXISTS (SELECT FROM outboxd.transport WHERE name = key AND last_confirm_us >= value::bigint) ORDER BY key
    ON CONFLICT (name) DO UPDATE SET last_confirm_us = greatest(t.last_confirm_us, excluded.last_confirm_us)
)
SELECT h.owned, h.share, o.refreshes, o.retries, v.version, v.usable_from,
       (SELECT json_object_agg(name, json_build_object('paused', paused_at IS NOT NULL, 'last_confirm_us', last_confirm_us))
        FROM outboxd.transport)
FROM outboxd.heartbeat($1, $2, $3, $4, $5::bigint * interval '1 microsecond', $6, $7, $8) h, outboxd.orders o,
     outboxd.schema_version v
