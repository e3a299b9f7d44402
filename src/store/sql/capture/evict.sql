-- A frozen relay leaves two server processes: one holds the slot, and one may be storing events.
SELECT pg_terminate_backend(pid, 500) FROM (
    SELECT s.active_pid AS pid FROM outboxd.capture c JOIN pg_replication_slots s ON s.slot_name = c.slot
    WHERE c.slot = {slot} AND s.active_pid = c.sender
    UNION
    SELECT l.pid FROM outboxd.capture c JOIN pg_locks l ON l.transactionid = c.xmax
    WHERE c.slot = {slot} AND l.mode = 'ExclusiveLock') stale
WHERE outboxd.fence($1)
