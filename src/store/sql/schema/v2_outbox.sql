-- Version 2 of the outbox, and of what relays record about its events.

ALTER TABLE outboxd.outbox ADD COLUMN key_is_hex boolean;
COMMENT ON COLUMN outboxd.outbox.key_is_hex IS
    'Set by outboxd: the key spells the bytes of a bytea, where an event was copied from a table with such keys';
ALTER TABLE outboxd.delivered ADD COLUMN key_is_hex boolean;
