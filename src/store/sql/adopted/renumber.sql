-- Rows from before the order column that someone set back to pending. They are updated in the subquery's order,
-- because their addresses are the only way to reach them.
UPDATE {table} e SET {set_number}
FROM (SELECT * FROM (SELECT e.tableoid AS relation, e.ctid AS address, {created_at} AS created_at FROM {table} e
                     WHERE {seq} = 0 AND {pending} OFFSET 0) unnumbered
      ORDER BY created_at, address LIMIT 20000) oldest
WHERE e.ctid = oldest.address AND e.tableoid = oldest.relation AND coalesce({seq} = 0, false)
  AND outboxd.use_roles_search_path()
