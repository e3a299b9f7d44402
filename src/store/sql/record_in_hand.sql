-- $1: the relay. $2 and $3 run in step: seq, and the digest of its payload.
INSERT INTO outboxd.doubt (outbox, transport, relay, seqs, digested_seqs, payload_digests)
SELECT {outbox}, {transport}, $1, range_agg(int8range(seq, seq, '[]')), $2, $3::bigint[] FROM unnest($2::bigint[]) seq
HAVING outboxd.fence($1)
ON CONFLICT (outbox, transport, relay) DO UPDATE
SET (seqs, digested_seqs, payload_digests) = (excluded.seqs, excluded.digested_seqs, excluded.payload_digests)
