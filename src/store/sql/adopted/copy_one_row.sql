-- A pending row if there is one, and otherwise a row of nulls.
SET LOCAL enable_seqscan = off;
CREATE TEMPORARY TABLE outboxd_copy AS
SELECT e.* FROM (SELECT) one LEFT JOIN (SELECT * FROM {table} e WHERE {pending} LIMIT 1) e ON true
