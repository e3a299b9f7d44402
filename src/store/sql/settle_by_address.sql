-- ctid finds the rows without an index, but is used again after a vacuum; seq is, after a restart of the sequence,
-- and only by new transactions. A row that passes all three tests is one of those that were sent.
{remove}
WHERE e.ctid = ANY ((SELECT $2::tid[])::tid[])
  AND coalesce({seq} = ANY ($3::bigint[]) AND e.xmin = ANY ($4::xid[]), false)
  AND (SELECT outboxd.fence($1) AND (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint = $5::bigint)
