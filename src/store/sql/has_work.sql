-- Whether any relay could still deliver something of this route with no help from a person.
SELECT EXISTS (
    SELECT FROM {table} e
    WHERE {pending} AND {routed}
      AND NOT EXISTS (SELECT FROM outboxd.parked p
                      WHERE p.outbox = {outbox} AND {is_parked_row} AND p.state IN ('dead', 'unsettled') OFFSET 0)
      AND NOT EXISTS (SELECT FROM outboxd.parked p
                      WHERE p.holds AND p.key_hash = hashtextextended({key} COLLATE "C", 0) AND p.seq < {seq}
                        AND coalesce(p.state = 'dead' AND NOT p.releasing AND p.outbox = {outbox}
                                     AND p.key = {key} COLLATE "C" AND {parked_routed}, false)
                        AND EXISTS (SELECT FROM {table} e WHERE {is_parked_row} AND {pending} OFFSET 0) OFFSET 0)
    ORDER BY {seq} DESC)
