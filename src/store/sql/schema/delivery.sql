-- What is known of events that failed, and of those that were delivered. `outbox` is always the qualified name of
-- the event's table, so that renaming a section of the ini file changes nothing.

-- An event that waits for a retry, or is a dead letter. The event itself keeps its place in its outbox.
-- Whose business a row is follows from its topic; `transport` only records who tried last.
CREATE TABLE outboxd.parked (
    outbox text NOT NULL,
    seq bigint NOT NULL,
    event_id text NOT NULL,
    topic text NOT NULL,
    key text,
    key_hash bigint GENERATED ALWAYS AS (hashtextextended(key COLLATE "C", 0)) STORED, -- Keys can outgrow an index.
    lane smallint NOT NULL,
    transport text,
    -- 'cleared': delivered, discarded, or to be read like any other event; the row only awaits its release.
    state text NOT NULL CHECK (state IN ('waiting', 'dead', 'cleared')),
    holds boolean NOT NULL DEFAULT true, -- Reads leave out the key's later events.
    -- Asks the lane's relay to end the hold, and to delete the row if it is cleared. Nobody else may do either:
    -- the relay must go back for the events that it left out before it reads newer ones.
    releasing boolean NOT NULL DEFAULT false,
    class text NOT NULL,
    error text,
    response bytea,
    correlation_id text,
    attempts integer NOT NULL DEFAULT 0,
    first_attempt_us bigint NOT NULL DEFAULT 0, -- By the relays' clocks.
    failed_before boolean NOT NULL DEFAULT false,
    needs_token boolean NOT NULL DEFAULT false,
    may_have_arrived boolean NOT NULL DEFAULT false,
    parked_at timestamptz NOT NULL DEFAULT now(),
    next_attempt_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (outbox, seq),
    CHECK (state <> 'cleared' OR releasing)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX parked_holding ON outboxd.parked (key_hash, seq) WHERE holds;
CREATE INDEX parked_waiting ON outboxd.parked (outbox, next_attempt_at) WHERE state = 'waiting';
-- Those that need a token can pile up, long due, behind the retry budget.
CREATE INDEX parked_free ON outboxd.parked (outbox, next_attempt_at) WHERE state = 'waiting' AND NOT needs_token;
CREATE INDEX parked_releasing ON outboxd.parked (outbox, seq) WHERE releasing;

CREATE TABLE outboxd.delivered (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    outbox text NOT NULL,
    transport text NOT NULL,
    id text NOT NULL,
    topic text NOT NULL,
    key text,
    type text,
    payload text,
    payload_bytes bytea,
    headers text,
    created_at timestamptz,
    delivered_at timestamptz NOT NULL DEFAULT now(),
    outcome text,       -- Such as "HTTP 201" or "partition 3, offset 17".
    receipt text,       -- The destination's answer,
    receipt_bytes bytea -- or here if that is not text.
);
CREATE INDEX delivered_by_time ON outboxd.delivered (transport, delivered_at);

-- What operators did, for `outboxd history`. Relays may only add to it.
CREATE TABLE outboxd.action (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    done_at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL, -- As the command's host knows them.
    role text NOT NULL DEFAULT session_user,
    action text NOT NULL,
    outbox text,
    transport text,
    event_id text,
    topic text,
    key text,
    remark text
);

-- A plugin's message, even if the database's encoding has no place for it.
CREATE FUNCTION outboxd.readable(bytes bytea) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(outboxd.text_or_null(bytes), encode(bytes, 'escape'))
$$;

-- For reply_inbox. An event can be a dead letter several times, so each report has an id of its own.
CREATE FUNCTION outboxd.report_dead_letter(inbox text, id text, key text, topic text, type text, transport text,
                                           class text, error text, response bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outboxd.inbox_put(inbox, id || '/dead-letter/' || gen_random_uuid(), key, coalesce(response, ''),
        jsonb_build_object('outcome', 'dead-letter', 'event-id', id, 'topic', topic, 'type', type,
                           'transport', transport, 'class', class, 'summary', error));
END $$;
