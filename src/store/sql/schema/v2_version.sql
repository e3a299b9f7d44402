-- A relay of version 1 would settle rows that it did not send, so it stops at its next heartbeat.
UPDATE outboxd.schema_version SET version = 2, usable_from = 2;
