INSERT INTO outboxd.doubt (outbox, transport, relay, seqs)
SELECT {outbox}, {transport}, {relay}, range_agg(int8range(seq, seq, '[]')) FROM unnest({in_hand}) seq
HAVING outboxd.fence({relay})
ON CONFLICT (outbox, transport, relay) DO UPDATE SET seqs = excluded.seqs;
