-- Which of the four disjoint counts the pending row e belongs to.
CASE WHEN {seq} <= (SELECT max(seq) FROM outboxd.parked WHERE outbox = {outbox}) AND EXISTS (
         SELECT FROM outboxd.parked p
         WHERE p.outbox = {outbox} AND p.seq = {seq} AND p.event_id = {id} AND p.state = 'dead' OFFSET 0) THEN 'dead'
     WHEN {transport_name} IS NULL THEN 'unrouted'
     WHEN (SELECT max(seq) FROM outboxd.parked WHERE outbox = {outbox}) IS NOT NULL AND {holder} IS NOT NULL THEN 'held'
     ELSE 'pending' END
