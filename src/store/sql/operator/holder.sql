-- The id of the dead letter that row e waits behind, or NULL.
(SELECT p.event_id FROM outboxd.parked p
 WHERE p.holds AND p.key_hash = hashtextextended({key} COLLATE "C", 0) AND p.seq < {seq}
   AND coalesce(p.state = 'dead' AND NOT p.releasing AND p.outbox = {outbox} AND p.key = {key} COLLATE "C"
                AND {parked_transport} = {transport_name}, false)
   AND EXISTS (SELECT FROM {table} e WHERE {is_parked_row} AND {pending} OFFSET 0)
 LIMIT 1)
