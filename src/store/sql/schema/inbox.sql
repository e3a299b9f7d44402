-- The receiving side: first_time for consumers, and the inbox, where a message is stored once and taken once.

-- ---- Bytes from outside, as text ----

-- NULL if the bytes are not UTF-8, hold a NUL, or have no equivalent in the database's encoding.
CREATE FUNCTION outboxd.text_or_null(bytes bytea) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN NULL;
END $$;

-- SQL_ASCII holds any bytes, and converting it would raise an error for those that are not UTF-8.
CREATE FUNCTION outboxd.bytes_of(content text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT convert_to(content, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN name 'SQL_ASCII' ELSE 'UTF8' END)
$$;

-- An id or key as text that fits an index. Different bytes never get the same label: \x starts only the made-up ones.
CREATE FUNCTION outboxd.inbox_label(bytes bytea, as_text text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN length(bytes) > 1000 THEN E'\\xsha256:' || encode(sha256(bytes), 'hex')
                WHEN as_text IS NULL OR starts_with(as_text, E'\\x') THEN E'\\x' || encode(bytes, 'hex')
                ELSE as_text END
$$;

-- JSON that the database's encoding cannot hold, with each byte outside ASCII spelled as \ooo in its string.
CREATE FUNCTION outboxd.json_as_ascii(bytes bytea) RETURNS text LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT regexp_replace(encode(bytes, 'escape'), E'\\\\(\\\\)|(\\\\)([0-7]{3})', E'\\1\\2\\2\\3', 'g')
$$;

CREATE FUNCTION outboxd.form_unescape(escaped text) RETURNS text LANGUAGE sql STABLE STRICT AS $$
    SELECT coalesce(outboxd.text_or_null(bytes), E'\\x' || encode(bytes, 'hex'), '')
    FROM (SELECT string_agg(coalesce(decode(part[1], 'hex'), outboxd.bytes_of(part[2])), '' ORDER BY n) AS bytes
          FROM regexp_matches(replace(escaped, '+', ' '), '%([0-9A-Fa-f]{2})|([^%]+|%)', 'g')
               WITH ORDINALITY AS parts (part, n)) AS decoded
$$;

-- A form post (a=1&b=2) as an object. Of a repeated field the last counts, as it does when a signature is verified.
CREATE FUNCTION outboxd.form(payload text) RETURNS jsonb LANGUAGE sql STABLE STRICT AS $$
    SELECT coalesce(jsonb_object_agg(outboxd.form_unescape(split_part(field, '=', 1)),
                                     outboxd.form_unescape(substr(field, strpos(field || '=', '=') + 1))
                                     ORDER BY n), '{}')
    FROM unnest(string_to_array(payload, '&')) WITH ORDINALITY AS fields (field, n)
    WHERE field <> ''
$$;

-- ---- Consumers that keep no inbox ----

CREATE TABLE outboxd.seen (
    consumer text NOT NULL,
    message_id text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, message_id)
);

-- A second caller waits on the primary key until the first one's transaction has ended.
CREATE FUNCTION outboxd.first_time(consumer text, message_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(consumer, '') = '' OR coalesce(message_id, '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'outboxd.first_time needs a consumer and a message id, neither NULL nor empty',
            HINT = 'Messages without an id cannot be told apart. Pass the id that the sender gave the message.';
    END IF;
    INSERT INTO outboxd.seen (consumer, message_id)
    VALUES (first_time.consumer,
            outboxd.inbox_label(outboxd.bytes_of(first_time.message_id), first_time.message_id))
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

CREATE FUNCTION outboxd.first_time(consumer text, message_id uuid) RETURNS boolean LANGUAGE sql AS $$
    SELECT outboxd.first_time(consumer, message_id::text)
$$;

-- ---- The inbox ----

-- A row is pending until processed_at is set. It outlives its content, so that its id is remembered.
CREATE TABLE outboxd.inbox (
    seq bigint GENERATED ALWAYS AS IDENTITY,
    inbox text NOT NULL,
    message_id text NOT NULL,
    key text,
    payload text,
    payload_bytes bytea, -- Instead of payload, for what is not text.
    headers jsonb,
    received_at timestamptz NOT NULL DEFAULT now(),
    processed_at timestamptz,
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz,
    last_error text,
    quarantined_at timestamptz,
    taken_by xid8, -- The transaction that set processed_at; it alone may take that back.
    emptied boolean NOT NULL DEFAULT false,
    PRIMARY KEY (inbox, message_id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000);

CREATE INDEX inbox_by_age ON outboxd.inbox (inbox, seq) WHERE processed_at IS NULL AND quarantined_at IS NULL;
CREATE INDEX inbox_by_key ON outboxd.inbox (inbox, key COLLATE "C", seq) WHERE processed_at IS NULL;
CREATE INDEX inbox_quarantined ON outboxd.inbox (inbox, seq) WHERE quarantined_at IS NOT NULL;
CREATE INDEX inbox_processed ON outboxd.inbox (inbox, emptied, processed_at) WHERE processed_at IS NOT NULL;

-- What the daemon knows of each [inbox] section, for workers and for status.
CREATE TABLE outboxd.inbox_state (
    inbox text PRIMARY KEY,
    max_attempts integer NOT NULL,
    backoff_base interval NOT NULL,
    backoff_cap interval NOT NULL,
    received bigint NOT NULL DEFAULT 0,
    duplicates bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0
);

CREATE UNLOGGED TABLE outboxd.inbox_receiver (
    inbox text NOT NULL,
    receiver uuid NOT NULL,
    lag bigint,
    problem text,
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (inbox, receiver)
);

-- Stores messages in the order given, and returns how many were new. Text comes as UTF-8 bytes.
CREATE FUNCTION outboxd.inbox_store(inbox text, ids bytea[], keys bytea[], payloads bytea[], headers bytea[],
                                    defects bytea[]) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stored integer;
BEGIN
    IF coalesce(inbox, '') = '' OR array_position(ids, NULL) IS NOT NULL OR ''::bytea = ANY (ids) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a message needs an inbox and an id, neither NULL nor empty';
    END IF;
    -- The sender is told that the message is safe, whatever the database's default is.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    -- Nearly every batch is all new and all text. Assuming so about halves its cost.
    IF cardinality(ids) > 1 AND coalesce(cardinality(array_remove(defects, NULL)), 0) = 0 THEN
        BEGIN
            INSERT INTO outboxd.inbox (inbox, message_id, key, payload, headers)
            SELECT inbox_store.inbox, outboxd.inbox_label(m.id, convert_from(m.id, 'UTF8')),
                   outboxd.inbox_label(m.key, convert_from(m.key, 'UTF8')), convert_from(m.payload, 'UTF8'),
                   convert_from(m.headers, 'UTF8')::jsonb
            FROM (SELECT unnest(ids), unnest(keys), unnest(payloads), unnest(headers)) AS m (id, key, payload, headers);
            RETURN cardinality(ids);
        EXCEPTION WHEN unique_violation OR character_not_in_repertoire OR untranslatable_character THEN
            NULL;
        END;
    END IF;

    INSERT INTO outboxd.inbox (inbox, message_id, key, payload, payload_bytes, headers, last_error, quarantined_at)
    SELECT inbox_store.inbox, outboxd.inbox_label(m.id, outboxd.text_or_null(m.id)),
           outboxd.inbox_label(m.key, outboxd.text_or_null(m.key)),
           body.as_text, CASE WHEN body.as_text IS NULL THEN m.payload END,
           coalesce(outboxd.text_or_null(m.headers), outboxd.json_as_ascii(m.headers))::jsonb,
           coalesce(outboxd.text_or_null(m.defect), encode(m.defect, 'escape')),
           CASE WHEN m.defect IS NOT NULL THEN now() END
    FROM (SELECT unnest(ids), unnest(keys), unnest(payloads), unnest(headers), unnest(defects))
             AS m (id, key, payload, headers, defect),
         outboxd.text_or_null(m.payload) AS body (as_text)
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS stored = ROW_COUNT;
    RETURN stored;
END $$;

-- Stores one message. Returns false for a duplicate.
CREATE FUNCTION outboxd.inbox_put(inbox text, message_id text, key text, payload bytea, headers jsonb)
RETURNS boolean LANGUAGE sql AS $$
    SELECT outboxd.inbox_store(inbox, ARRAY[outboxd.bytes_of(message_id)], ARRAY[outboxd.bytes_of(key)],
                               ARRAY[payload], ARRAY[outboxd.bytes_of(headers::text)], NULL) = 1
$$;

-- ---- Workers ----

-- Each key's first pending message, for the keys from `first` to `last` (NULL: no bound), at one index probe a key.
-- It is inlined into its caller, and so evaluated only as far as that reads.
CREATE FUNCTION outboxd.inbox_key_heads(name text, first text, last text) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE head (key, message_id) AS (
        (SELECT m.key, m.message_id FROM outboxd.inbox m
         WHERE m.inbox = name AND m.processed_at IS NULL AND m.key COLLATE "C" >= coalesce(first, '')
         ORDER BY m.key COLLATE "C", m.seq LIMIT 1)
        UNION ALL
        SELECT next.* FROM head, LATERAL (
            SELECT m.key, m.message_id FROM outboxd.inbox m
            WHERE m.inbox = name AND m.processed_at IS NULL AND m.key COLLATE "C" > head.key
            ORDER BY m.key COLLATE "C", m.seq LIMIT 1) AS next
        WHERE last IS NULL OR next.key COLLATE "C" <= last)
    SELECT message_id FROM head
$$;

-- Marks up to max_rows messages as processed and returns them; a rollback gives them back. Of a key it takes only
-- the first pending message, so that no later one can overtake it, even if it fails. The planner settings keep the
-- plans independent of statistics, which are usually taken while nothing is pending.
CREATE FUNCTION outboxd.inbox_take(inbox text, max_rows integer DEFAULT 1) RETURNS SETOF outboxd.inbox
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    name ALIAS FOR $1;
    window_rows constant bigint := 4 * max_rows::bigint + 100;
    wanted integer := max_rows;
    start_key text; -- Where the walk over keys starts, chosen at random so that no key is always last.
    candidate text;
    taken outboxd.inbox;
BEGIN
    IF name IS NULL OR max_rows IS NULL OR max_rows < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'outboxd.inbox_take needs an inbox, and max_rows of 1 or more';
    END IF;
    WITH pending AS NOT MATERIALIZED (SELECT m.seq, m.key FROM outboxd.inbox m
                                      WHERE m.inbox = name AND m.processed_at IS NULL AND m.quarantined_at IS NULL)
    SELECT p.key INTO start_key FROM pending p
    WHERE p.seq >= (SELECT low.seq + (random() * (high.seq - low.seq))::bigint
                    FROM (SELECT seq FROM pending ORDER BY seq LIMIT 1) AS low,
                         (SELECT seq FROM pending ORDER BY seq DESC LIMIT 1) AS high)
    ORDER BY p.seq LIMIT 1;

    -- The oldest messages go first. If too few of them can go, the rest is searched key by key and not row by row,
    -- so that a million messages behind one key cost one step.
    FOR candidate IN
        WITH oldest AS (
            SELECT m.message_id, m.key, m.seq FROM outboxd.inbox m
            WHERE m.inbox = name AND m.processed_at IS NULL AND m.quarantined_at IS NULL
              AND (m.next_attempt_at IS NULL OR m.next_attempt_at <= clock_timestamp())
            ORDER BY m.seq LIMIT window_rows)
        SELECT o.message_id FROM oldest o
        WHERE o.key IS NULL OR o.seq = (SELECT m.seq FROM outboxd.inbox m
                                        WHERE m.inbox = name AND m.processed_at IS NULL AND m.key COLLATE "C" = o.key
                                        ORDER BY m.seq LIMIT 1)
        UNION ALL
        SELECT * FROM (SELECT * FROM outboxd.inbox_key_heads(name, start_key, NULL) WHERE start_key IS NOT NULL
                       UNION ALL
                       (SELECT m.message_id FROM outboxd.inbox m
                        WHERE m.inbox = name AND m.processed_at IS NULL AND m.key COLLATE "C" IS NULL
                        ORDER BY m.key COLLATE "C", m.seq)
                       UNION ALL
                       SELECT * FROM outboxd.inbox_key_heads(name, NULL, start_key)) AS rest
        WHERE (SELECT count(*) FROM oldest) = window_rows
    LOOP
        -- coalesce() hides the condition from the partial indexes, which leaves the planner only the primary key.
        PERFORM FROM outboxd.inbox m
        WHERE m.inbox = name AND m.message_id = candidate AND coalesce(m.processed_at, m.quarantined_at) IS NULL
          AND (m.next_attempt_at IS NULL OR m.next_attempt_at <= clock_timestamp())
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        UPDATE outboxd.inbox m SET processed_at = now(), taken_by = pg_current_xact_id()
        WHERE m.inbox = name AND m.message_id = candidate RETURNING m.* INTO taken;
        RETURN NEXT taken;
        wanted := wanted - 1;
        EXIT WHEN wanted = 0;
    END LOOP;
END $$;

-- Gives a message back, to be taken again after a backoff, or quarantines it once its attempts are spent. Call it in
-- the transaction that took the message, or after that was rolled back. Returns false, and changes nothing, if the
-- message has been processed or quarantined since.
CREATE FUNCTION outboxd.inbox_fail(inbox text, message_id text, error text, permanent boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    policy outboxd.inbox_state := (SELECT s FROM outboxd.inbox_state s WHERE s.inbox = inbox_fail.inbox);
BEGIN
    UPDATE outboxd.inbox m
    SET processed_at = NULL, taken_by = NULL, attempts = m.attempts + 1, last_error = left(error, 2000),
        quarantined_at = CASE WHEN permanent OR m.attempts + 1 >= coalesce(policy.max_attempts, 8) THEN now() END,
        next_attempt_at = clock_timestamp() + (1 + random()) / 2 * make_interval(secs => least(
            extract(epoch FROM coalesce(policy.backoff_cap, '30s')),
            extract(epoch FROM coalesce(policy.backoff_base, '1s')) * 2 ^ least(m.attempts, 60)))
    WHERE m.inbox = inbox_fail.inbox AND m.message_id = inbox_fail.message_id
      AND (coalesce(m.processed_at, m.quarantined_at) IS NULL OR m.taken_by = pg_current_xact_id());
    IF FOUND THEN
        RETURN true;
    END IF;
    IF NOT EXISTS (SELECT FROM outboxd.inbox m
                   WHERE m.inbox = inbox_fail.inbox AND m.message_id = inbox_fail.message_id) THEN
        RAISE no_data_found USING MESSAGE = format('inbox %L has no message %L', inbox, message_id),
            HINT = 'Pass the inbox and message_id of a row that outboxd.inbox_take returned.';
    END IF;
    RETURN false;
END $$;

-- ---- Operators ----

-- Removes the content of one key's messages in every inbox. Those still pending will never be taken.
CREATE FUNCTION outboxd.inbox_erase(key text) RETURNS bigint LANGUAGE sql AS $$
    WITH erased AS (
        UPDATE outboxd.inbox m
        SET quarantined_at = NULL, processed_at = coalesce(m.processed_at, now()), emptied = true,
            key = NULL, payload = NULL, payload_bytes = NULL, headers = NULL, last_error = NULL
        WHERE m.key IN ($1, outboxd.inbox_label(outboxd.bytes_of($1), $1)) RETURNING 1)
    SELECT count(*) FROM erased
$$;

-- One step of retention; returns how many rows it changed. Both periods count from processed_at; NULL is forever.
CREATE FUNCTION outboxd.inbox_expire(name text, keep_processed interval, remember_ids interval, max_rows integer)
RETURNS bigint LANGUAGE sql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
    WITH emptied AS (
        UPDATE outboxd.inbox
        SET emptied = true, key = NULL, payload = NULL, payload_bytes = NULL, headers = NULL, last_error = NULL
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM outboxd.inbox
                                WHERE inbox = name AND NOT emptied AND processed_at < now() - keep_processed
                                ORDER BY processed_at LIMIT max_rows FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), forgotten AS (
        DELETE FROM outboxd.inbox
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM outboxd.inbox
                                WHERE inbox = name AND emptied AND processed_at < now() - remember_ids
                                ORDER BY processed_at LIMIT max_rows FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT (SELECT count(*) FROM emptied) + (SELECT count(*) FROM forgotten)
$$;

-- One row for each inbox that has a section or pending messages. `pending` leaves out `quarantined`. `lag` is the
-- largest that a running receiver reports, and `problem` says why one cannot receive.
CREATE FUNCTION outboxd.inbox_status()
RETURNS TABLE (inbox text, pending bigint, quarantined bigint, oldest_pending_seconds double precision,
               received bigint, duplicates bigint, refused bigint, receivers bigint, lag bigint, problem text)
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    WITH waiting AS (SELECT m.inbox, count(*) AS n FROM outboxd.inbox m
                     WHERE m.processed_at IS NULL AND m.quarantined_at IS NULL GROUP BY 1),
         stuck AS (SELECT m.inbox, count(*) AS n FROM outboxd.inbox m WHERE m.quarantined_at IS NOT NULL GROUP BY 1),
         running AS (SELECT r.inbox, count(*) AS n, max(r.lag) AS lag, max(r.problem) AS problem
                     FROM outboxd.inbox_receiver r WHERE r.seen_at > now() - interval '5s' GROUP BY 1)
    SELECT inbox, coalesce(waiting.n, 0), coalesce(stuck.n, 0),
           coalesce((SELECT extract(epoch FROM now() - m.received_at)::float8 FROM outboxd.inbox m
                     WHERE m.inbox = waiting.inbox AND m.processed_at IS NULL AND m.quarantined_at IS NULL
                     ORDER BY m.seq LIMIT 1), 0),
           coalesce(s.received, 0), coalesce(s.duplicates, 0), coalesce(s.refused, 0),
           coalesce(running.n, 0), running.lag, running.problem
    FROM outboxd.inbox_state s FULL JOIN waiting USING (inbox) FULL JOIN stuck USING (inbox)
         LEFT JOIN running USING (inbox)
    ORDER BY inbox
$$;
