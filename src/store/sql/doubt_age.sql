(SELECT (extract(epoch FROM now() - max(d.since)) * 1e6)::bigint FROM outboxd.doubt d
 WHERE d.outbox = {outbox} AND d.relay IS NULL AND {seq}::bigint <@ d.seqs)
