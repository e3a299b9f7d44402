-- How replay.sql and discard.sql begin. $1: the seq to go on after. $2: the most rows. $3 to $5: who, what, remark.
batch AS MATERIALIZED (
    SELECT seq, event_id, topic, key, class, {parked_transport} AS transport FROM outboxd.parked p
    WHERE p.outbox = {outbox} AND p.seq > $1::bigint AND coalesce(p.state = 'dead' AND {chosen}, false)
    ORDER BY seq LIMIT $2::integer FOR UPDATE
), recorded AS (
    INSERT INTO outboxd.action (actor, action, outbox, transport, event_id, topic, key, remark)
    SELECT $3, $4, {outbox}, transport, event_id, topic, key, coalesce($5, 'class ' || class) FROM batch
)
