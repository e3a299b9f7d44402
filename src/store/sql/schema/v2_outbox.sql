-- Version 2 of the outbox, and of what relays record about its events.

ALTER TABLE outboxd.outbox ADD COLUMN key_is_hex boolean;
COMMENT ON COLUMN outboxd.outbox.key_is_hex IS
    'Set by outboxd: the key spells the bytes of a bytea, where an event was copied from a table with such keys';
ALTER TABLE outboxd.delivered ADD COLUMN key_is_hex boolean;

-- Both times are microseconds since 1970 by the database's clock, so that relays whose clocks differ can compare them.
ALTER TABLE outboxd.parked RENAME first_attempt_us TO first_failure_us;
ALTER TABLE outboxd.transport RENAME last_confirm_us TO alive_us; -- The latest start of a send that was confirmed.
UPDATE outboxd.transport SET alive_us = 0;

ALTER TABLE outboxd.transport ADD COLUMN looks_up boolean; -- As its relays last said.
ALTER TABLE outboxd.parked ADD COLUMN is_replay boolean NOT NULL DEFAULT false; -- And not tried since.
