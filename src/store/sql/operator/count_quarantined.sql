-- A row like that of count_dead.sql. An id is listed once for each inbox that has it.
SELECT count(*), json_agg(message_id) FILTER (WHERE $1), now()
FROM outboxd.inbox m WHERE m.quarantined_at IS NOT NULL AND {chosen}
