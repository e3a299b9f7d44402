-- One chunk of each of three slow walks. $1 to $2: below the floor, for rows that someone set back to pending.
-- From $3: for parked rows whose events someone deleted. And doubts with no event left.
WITH below AS (
    SELECT {seq} AS seq, {readable} AS stray FROM {table} e
    WHERE {seq} > $1::bigint AND {seq} <= $2::bigint AND {pending} ORDER BY {seq} LIMIT 10000
), parked AS (
    SELECT p.seq, p.event_id, p.state <> 'cleared' AND NOT EXISTS (
        SELECT FROM {table} e WHERE {seq} = p.seq AND {id} = p.event_id AND {pending} OFFSET 0) AS orphan
    FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.seq > $3::bigint ORDER BY p.seq LIMIT 5000
), cleared AS (
    UPDATE outboxd.parked p SET state = 'cleared', releasing = true, response = NULL
    WHERE p.outbox = {outbox} AND p.seq = ANY (ARRAY(SELECT seq FROM parked WHERE orphan))
      AND p.event_id = ANY (ARRAY(SELECT event_id FROM parked WHERE orphan))
), resolved AS (
    DELETE FROM outboxd.doubt d WHERE d.outbox = {outbox} AND d.relay IS NULL AND NOT EXISTS (
        SELECT FROM {table} e
        WHERE {seq} >= coalesce(lower(d.seqs), '-9223372036854775808') AND {seq} < upper(d.seqs) AND {pending} OFFSET 0)
)
SELECT (SELECT min(seq) FROM below WHERE stray), (SELECT max(seq) FROM below HAVING count(*) = 10000),
       (SELECT max(seq) FROM parked HAVING count(*) = 5000)
