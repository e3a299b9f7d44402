-- Version 2 of what relays record about events.

-- Both times are microseconds since 1970 by the database's clock, so that relays whose clocks differ can compare them.
ALTER TABLE outboxd.parked RENAME first_attempt_us TO first_failure_us;
ALTER TABLE outboxd.transport RENAME last_confirm_us TO alive_us; -- The latest start of a send that was confirmed.
UPDATE outboxd.transport SET alive_us = 0;
ALTER TABLE outboxd.transport ADD COLUMN looks_up boolean; -- As its relays last said.

ALTER TABLE outboxd.parked
    ADD COLUMN is_replay boolean NOT NULL DEFAULT false, -- And not tried since.
    -- Tells its row from another that gets the same number and id, as after TRUNCATE ... RESTART IDENTITY.
    -- The high half hashes the row's birth, or is 0; the low half its content. An unsettled row has a hash of its event.
    ADD COLUMN fingerprint bigint,
    ADD COLUMN payload_digest bigint, -- Of what may have arrived. NULL stands for any payload.
    -- 'unsettled': delivered, but a trigger or a policy kept its row pending. Its removal is tried again.
    DROP CONSTRAINT parked_state_check,
    ADD CONSTRAINT parked_state_check CHECK (state IN ('waiting', 'dead', 'cleared', 'unsettled'));

-- These two run in step. Where they are NULL, the doubt is about any payload.
ALTER TABLE outboxd.doubt ADD COLUMN digested_seqs bigint[], ADD COLUMN payload_digests bigint[];

ALTER TABLE outboxd.delivered ADD COLUMN key_is_hex boolean;

CREATE OR REPLACE FUNCTION outboxd.readable(bytes bytea) RETURNS text STABLE
RETURN coalesce(outboxd.text_or_null(bytes), encode(bytes, 'escape'));

-- Our statements are parsed with only pg_catalog on the search path, but the application's triggers expect their usual
-- one. A statement that writes to its tables calls this. It is declared immutable so that the planner calls it: after
-- every name in the statement is resolved, and before any trigger fires.
CREATE FUNCTION outboxd.use_roles_search_path() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_catalog.set_config('search_path', NULL, true) IS NOT NULL;
END $$;
