-- What a sequence that was set back leaves behind: whether it still only rises; whether pending rows lie above its
-- last value; and whether a key's events are numbered against the order of their transactions. That last is judged only
-- across the last value, or where a number is used twice, because an update also gives a row a later transaction.
-- $1: whether to look for such numbers.
WITH drawn AS MATERIALIZED (
    SELECT last_value - (NOT is_called)::integer AS last,
           (SELECT seqincrement > 0 AND seqcache = 1 AND NOT seqcycle FROM pg_sequence WHERE seqrelid = s.tableoid) AS rises
    FROM {sequence} s
), ahead AS MATERIALIZED (
    SELECT {key} COLLATE "C" AS key, age(e.xmin) AS age FROM {table} e
    WHERE {seq} > (SELECT last FROM drawn) AND {pending} ORDER BY {seq} LIMIT 20000
), behind AS MATERIALIZED (
    SELECT {seq} AS seq, {key} COLLATE "C" AS key, age(e.xmin) AS age FROM {table} e
    WHERE {seq} <= (SELECT last FROM drawn) AND {pending} AND {numbered} AND ($1 OR EXISTS (SELECT FROM ahead))
    ORDER BY {seq} LIMIT 20000
)
SELECT rises, EXISTS (SELECT FROM ahead),
       EXISTS (SELECT FROM (SELECT key, age AS old, NULL AS new FROM ahead UNION ALL SELECT key, NULL, age FROM behind) sides
               WHERE key IS NOT NULL AND EXISTS (SELECT FROM ahead) GROUP BY key HAVING max(old) > min(new))
       OR EXISTS (SELECT FROM behind GROUP BY seq HAVING count(*) > 1) AND EXISTS (
              SELECT FROM (SELECT age > lag(age) OVER (PARTITION BY key ORDER BY seq, age) AS is_overtaken
                           FROM behind WHERE key IS NOT NULL) pairs
              WHERE is_overtaken)
FROM drawn
