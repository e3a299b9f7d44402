-- $1: whether the caller streams.
SELECT outboxd.capture_verify({name}, {slot}, {publication}, {source}, $1), c.slot IS NOT NULL, c.lsn, s.confirmed_flush_lsn,
       s.slot_name IS NOT NULL, s.active_pid, to_jsonb(s) ->> 'failover' = 'false',
       current_setting('synchronized_standby_slots', true) <> '',
       -- Amazon RDS has a role in place of the attribute.
       EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolreplication OR rolsuper)
                                       OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
       quote_ident(current_user)
FROM (SELECT) one
LEFT JOIN outboxd.capture c ON c.slot = {slot}
LEFT JOIN pg_replication_slots s ON s.slot_name = {slot}
