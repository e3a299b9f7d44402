-- How settle_and_record.sql begins for rows that the table will not let go. They are parked, and hold no key.
found AS (
    SELECT {settled_columns}, {lane} AS lane, {event_hash} AS event_hash FROM {table} e
    WHERE {at_addresses} AND outboxd.use_roles_search_path() AND (SELECT outboxd.fence($1) AND $5::bigint <> 0)
), written AS (
    INSERT INTO outboxd.parked AS p (outbox, seq, event_id, topic, key, lane, transport, state, holds, class, fingerprint,
                                     next_attempt_at)
    SELECT {outbox}, seq, id, topic, key, lane, {transport}, 'unsettled', false, 'unsettled', event_hash,
           now() + interval '5s'
    FROM found
    ON CONFLICT (outbox, seq) DO UPDATE SET
        (event_id, state, releasing, class, error, response, fingerprint, may_have_arrived, parked_at, next_attempt_at) =
        (excluded.event_id, 'unsettled', p.holds, 'unsettled', NULL, NULL, excluded.fingerprint, false, now(),
         excluded.next_attempt_at)
    WHERE p.state <> 'unsettled' OR p.fingerprint <> excluded.fingerprint
    RETURNING seq
), settled AS (
    SELECT * FROM found WHERE seq IN (SELECT seq FROM written)
)
