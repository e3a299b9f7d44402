-- Two columns about the latest doubt over the row numbered {seq}: its age, and the digest of what was sent.
(SELECT (extract(epoch FROM now() - max(d.since)) * 1e6)::bigint FROM outboxd.doubt d
 WHERE d.outbox = {outbox} AND d.relay IS NULL AND {seq}::bigint <@ d.seqs),
(SELECT (array_agg(d.payload_digests[array_position(d.digested_seqs, {seq}::bigint)] ORDER BY d.since DESC))[1]
 FROM outboxd.doubt d WHERE d.outbox = {outbox} AND d.relay IS NULL AND {seq}::bigint <@ d.seqs)
