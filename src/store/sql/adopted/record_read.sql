-- $1: a table's name. $2: its identity, which finds the record of a table that was renamed.
SELECT mapping FROM outboxd.origin WHERE mapping IS NOT NULL AND (outbox = $1 OR mapping ->> 'table' = $2)
ORDER BY outbox = $1 DESC LIMIT 1
