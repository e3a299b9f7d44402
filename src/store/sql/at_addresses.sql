-- Row e is one of the very row versions that $2 to $4 list. ctid finds it without an index, but is used again once the
-- row has moved, so the transaction that wrote it must be the one listed for its number: $3 has the numbers at which
-- that changes, and $4 the transaction from each on, or 0 where no row is meant.
e.ctid = ANY ((SELECT $2::tid[])::tid[])
AND coalesce(e.xmin = ($4::xid[])[width_bucket({seq}::bigint, $3::bigint[])], false)
