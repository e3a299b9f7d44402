-- Its commit makes durable both the rows just read and the sequence's value.
SELECT last_value - (NOT is_called)::integer, pg_relation_filenode(tableoid)::bigint # {relations_hash},
       (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint, outboxd.make_durable({relay}) FROM {sequence};
