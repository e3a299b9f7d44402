-- Changes the one chosen dead letter. $1: payload. $2: headers, each of which replaces the event's own in whatever
-- letter case. $3: id; no destination has seen it, so no doubt remains.
WITH letter AS MATERIALIZED (
    SELECT seq AS outboxd_old_seq, $1::bytea AS outboxd_payload, $3::uuid AS outboxd_id, (
        SELECT jsonb_object_agg(coalesce(old.name, given.key), given.value)
        FROM jsonb_each($2::jsonb) given LEFT JOIN (
            SELECT jsonb_object_keys(outboxd.object_or_empty({headers})) AS name FROM {table} e
            WHERE {seq} = p.seq) old
            ON lower(old.name) = lower(given.key)) AS outboxd_headers
    FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.state = 'dead' AND {chosen} FOR UPDATE OF p
), changed AS (
    UPDATE {table} e SET {assignments} FROM letter
    WHERE {seq} = outboxd_old_seq AND {pending} AND outboxd.use_roles_search_path()
      AND EXISTS (SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0)
    RETURNING outboxd_old_seq AS seq, {id} AS id, {fingerprint} AS fingerprint
)
UPDATE outboxd.parked p
SET event_id = changed.id, fingerprint = changed.fingerprint, may_have_arrived = may_have_arrived AND $3 IS NULL
FROM changed WHERE p.outbox = {outbox} AND p.seq = changed.seq
RETURNING changed.id
