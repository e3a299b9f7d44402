-- OFFSET 0 keeps each probe an index lookup, whatever the statistics say. Fresh rows lie above every parked one.
({seq} > (SELECT coalesce(max(seq), 0) FROM outboxd.parked WHERE outbox = {outbox}) OR NOT EXISTS (
    SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row} OFFSET 0))
AND NOT EXISTS (
    SELECT FROM outboxd.parked p
    WHERE p.holds AND p.key_hash = hashtextextended({key} COLLATE "C", 0) AND p.seq < {seq}
      AND coalesce(p.outbox = {outbox} AND p.key = {key} COLLATE "C" AND {parked_routed}, false) OFFSET 0)
