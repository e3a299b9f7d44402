-- Two columns about the doubts over the row numbered {seq}: the latest's age, and the digests of what was sent.
(SELECT (extract(epoch FROM now() - max(d.since)) * 1e6)::bigint FROM outboxd.doubt d
 WHERE d.outbox = {outbox} AND d.relay IS NULL AND {seq}::bigint <@ d.seqs),
(SELECT CASE WHEN count(digest) = count(*) THEN string_agg(int8send(digest), '') END
 FROM (SELECT d.payload_digests[array_position(d.digested_seqs, {seq}::bigint)] AS digest FROM outboxd.doubt d
       WHERE d.outbox = {outbox} AND d.relay IS NULL AND {seq}::bigint <@ d.seqs) sent)
