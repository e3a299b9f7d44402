-- Whether table {former} has a pending event, dead letters aside, of which the outbox has no copy.
SELECT FROM (
    SELECT {stored_id} AS id, CASE WHEN {fingerprint} IS NOT NULL THEN {content_hash} END AS content FROM {former} e
    WHERE {pending} AND NOT EXISTS (SELECT FROM outboxd.parked p WHERE p.outbox = {outbox} AND {is_parked_row}
                                                                   AND p.state IN ('dead', 'unsettled') OFFSET 0)) left_behind
WHERE NOT EXISTS (SELECT FROM {table} e WHERE {stored_id} = left_behind.id
                                          AND (left_behind.content IS NULL OR {content_hash} = left_behind.content))
LIMIT 1
