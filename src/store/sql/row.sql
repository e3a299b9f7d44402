-- The columns that rows.c decodes.
{seq}::bigint, e.ctid, e.xmin, {uuid}, {foreign_id}, {topic}, {key}, {key_is_hex}, {type}, {payload}, {payload_bytes}, {headers},
{created_at}
