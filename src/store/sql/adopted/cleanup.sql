-- One step of a walk over the table's pages, from page $1. That needs no index, which every settle would pay for.
WITH RECURSIVE family (oid) AS (
    SELECT {outbox}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
), step AS (
    SELECT $1::bigint + greatest(256 / count(*), 1) AS next_page,
           max(pg_relation_size(oid)) / current_setting('block_size')::integer AS pages FROM family
), deleted AS (
    DELETE FROM {table} e
    WHERE e.ctid >= (SELECT format('(%s,0)', $1::bigint)::tid) AND e.ctid < (SELECT format('(%s,0)', next_page)::tid FROM step)
      AND coalesce({expired}, false) AND outboxd.use_roles_search_path()
    RETURNING 1
)
SELECT CASE WHEN next_page < pages THEN next_page ELSE 0 END, (SELECT count(*) FROM deleted) FROM step
