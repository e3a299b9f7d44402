-- Two statements, because the value must be read before the lock's holders.
SELECT last_value - (NOT is_called)::integer, pg_relation_filenode(tableoid),
       (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint FROM {sequence};
SELECT * FROM outboxd.writers({sequence_name});
