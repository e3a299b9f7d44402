-- $1: the key. $2: whether the table is ours. Of any other, only the stored answers go.
WITH removed AS (
    DELETE FROM outboxd.outbox WHERE $2 AND key = $1 AND outboxd.use_roles_search_path()
    RETURNING 1
), cleared AS (
    UPDATE outboxd.parked
    SET response = NULL, state = CASE WHEN $2 THEN 'cleared' ELSE state END, releasing = releasing OR $2
    WHERE outbox = {outbox} AND key = $1
)
SELECT CASE WHEN $2 THEN (SELECT count(*) FROM removed) ELSE (SELECT count(*) FROM {table} e WHERE {key} = $1) END
