-- $1: the relay. $5: when the server started. After a crash or a failover, a transaction's id can be used again.
{remove}
WHERE {at_addresses} AND outboxd.use_roles_search_path()
  AND (SELECT outboxd.fence($1) AND (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint = $5::bigint)
