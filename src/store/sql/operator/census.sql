-- Counts by transport and state. Up to $1 rows are counted one by one. Of more, only the $2 oldest and the $2 newest
-- are, and about $3 pages stand for those between. Parked events are always counted one by one.
WITH size AS MATERIALIZED (
    SELECT count(*) > $1::integer AS large
    FROM (SELECT FROM {table} e WHERE {pending} ORDER BY {seq} LIMIT $1::integer + 1) first
), sampling AS MATERIALIZED (
    -- Every so many pages, of each partition. TABLESAMPLE would draw their number at random, and so blur the estimate.
    SELECT greatest(1, least(sum(pages) / $3::integer, max(pages) / 8))::bigint AS stride, max(pages) AS pages
    FROM (SELECT pg_relation_size(relid) / current_setting('block_size')::integer AS pages
          FROM (SELECT {outbox}::regclass AS relid UNION SELECT relid FROM pg_partition_tree({outbox})) parts) sizes
), oldest AS MATERIALIZED (
    SELECT {counted} FROM {table} e WHERE {pending}
    ORDER BY {seq} LIMIT (SELECT CASE WHEN large THEN $2::integer ELSE $1::integer END FROM size)
), newest AS MATERIALIZED (
    SELECT {counted} FROM {table} e WHERE (SELECT large FROM size) AND {pending} ORDER BY {seq} DESC LIMIT $2::integer
), seen AS MATERIALIZED (
    SELECT *, 1 AS weight FROM oldest
    UNION ALL SELECT *, 1 FROM newest
    UNION ALL
    SELECT sampled.*, stride FROM sampling, generate_series(stride / 2, pages - 1, stride) AS outboxd_page, LATERAL (
        SELECT {counted} FROM {table} e
        WHERE e.ctid >= (SELECT format('(%s,0)', outboxd_page)::tid)
          AND e.ctid < (SELECT format('(%s,0)', outboxd_page + 1)::tid)
          AND coalesce({pending} AND {seq} > (SELECT max(seq) FROM oldest) AND {seq} < (SELECT min(seq) FROM newest), false)
        OFFSET 0) sampled
    WHERE (SELECT large FROM size)
)
SELECT transport, state, sum(weight)::bigint,
       extract(epoch FROM now() - min(created_at) FILTER (WHERE isfinite(created_at))),
       to_json((array_agg(DISTINCT left(topic, 200)) FILTER (WHERE state = 'unrouted'))[1:5]), (SELECT large FROM size)
FROM seen WHERE state NOT IN ('dead', 'unsettled') GROUP BY 1, 2
UNION ALL
SELECT {parked_transport}, state, sum(events)::bigint, extract(epoch FROM now() - min(since)), NULL, false
FROM (SELECT topic, state, count(*) AS events, min(parked_at) AS since FROM outboxd.parked
      WHERE coalesce(outbox = {outbox} AND state <> 'cleared' AND (class <> 'deferred' OR attempts > 0), false)
      GROUP BY 1, 2) p
GROUP BY 1, 2
