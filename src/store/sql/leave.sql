-- $2: everything was settled. If not, the lease only ends, and its doubts go to the next relay.
WITH gone AS (DELETE FROM outboxd.relay WHERE id = $1 AND $2),
     certain AS (DELETE FROM outboxd.doubt WHERE relay = $1 AND $2)
UPDATE outboxd.relay SET expires_at = now() WHERE id = $1 AND NOT $2
