-- Which of the disjoint counts the pending row e belongs to.
coalesce(
    CASE WHEN {seq} <= (SELECT max(seq) FROM outboxd.parked WHERE outbox = {outbox}) THEN (
        SELECT p.state FROM outboxd.parked p
        WHERE p.outbox = {outbox} AND {is_parked_row} AND p.state IN ('dead', 'unsettled') OFFSET 0) END,
    CASE WHEN {transport_name} IS NULL THEN 'unrouted'
         WHEN (SELECT max(seq) FROM outboxd.parked WHERE outbox = {outbox}) IS NOT NULL AND {holder} IS NOT NULL THEN 'held'
         ELSE 'pending' END)
