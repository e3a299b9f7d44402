-- What `status` shows beside the counts.
SELECT json_build_object(
    'relays', (
        SELECT coalesce(json_agg(r ORDER BY name), '[]') FROM (
            SELECT name, bit_count(lanes::bit(64)) AS lanes, round(extract(epoch FROM now() - started_at)) AS up_seconds,
                   round(extract(epoch FROM clock_timestamp() - renewed_at), 1) AS silent_seconds, report
            FROM outboxd.relay WHERE expires_at > clock_timestamp()) r),
    'pauses', (
        SELECT json_object_agg(name, round(extract(epoch FROM now() - paused_at)))
        FROM outboxd.transport WHERE paused_at IS NOT NULL),
    'latest_dead_letter', (
        SELECT json_build_object('id', event_id, 'error', error) FROM outboxd.parked WHERE state = 'dead'
        ORDER BY outbox DESC, seq DESC LIMIT 1),
    'inboxes', (SELECT coalesce(json_object_agg(inbox, to_jsonb(i) - 'inbox'), '{}') FROM outboxd.inbox_status() i),
    'captures', (SELECT coalesce(json_object_agg(name, to_jsonb(c) - 'name' || jsonb_build_object('stopped', fault IS NOT NULL)),
                                 '{}') FROM outboxd.capture_status() c),
    -- Other roles' start times are hidden, but not how far behind they keep vacuum.
    'open_transactions', (
        SELECT coalesce(json_agg(t), '[]') FROM (
            SELECT pid, NULL AS gid, usename AS role, application_name AS application,
                   round(extract(epoch FROM now() - xact_start)) AS open_seconds, pid = ANY (blockers) AS blocks_relay
            FROM pg_stat_activity, (
                SELECT array_agg(blocker) AS blockers FROM pg_stat_activity, unnest(pg_blocking_pids(pid)) blocker
                WHERE datname = current_database() AND starts_with(application_name, 'outboxd')
                  AND wait_event_type = 'Lock' AND query_start < now() - interval '1s') waiting
            WHERE datname = current_database() AND usename IS NOT NULL AND (
                pid = ANY (blockers) OR greatest(age(backend_xmin), age(backend_xid))
                                        > CASE WHEN xact_start < now() - interval '5min' THEN 100 ELSE 1000000 END)
            UNION ALL
            SELECT NULL, gid, owner, NULL, round(extract(epoch FROM now() - prepared)), false FROM pg_prepared_xacts
            WHERE database = current_database() AND prepared < now() - interval '5min'
            ORDER BY blocks_relay DESC NULLS LAST, open_seconds DESC LIMIT 5) t))
