-- A table does not record commit order; {order} and the system columns come as near to it as they can.
INSERT INTO outboxd.outbox (id, foreign_id, topic, key, key_is_hex, type, payload, payload_bytes, foreign_headers,
                            created_at, foreign_due_at)
SELECT coalesce({uuid}, '00000000-0000-0000-0000-000000000000'), CASE WHEN {uuid} IS NULL THEN coalesce({foreign_id}, '') END,
       {topic}, {key}, {key_is_hex}, {type}, {payload}, {payload_bytes}, {headers}, coalesce({created_at}, now()), {due_at}
FROM {table} e WHERE {pending}
ORDER BY {order} age(e.xmin) DESC, e.cmin::text::bigint, e.ctid
