SELECT count(*), json_agg(DISTINCT event_id) FILTER (WHERE $1), now()
FROM outboxd.parked p WHERE p.outbox = {outbox} AND p.state = 'dead' AND {chosen}
