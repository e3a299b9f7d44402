-- Version 2 of the inbox.
--
-- No function here looks a name up on its caller's search path. None that writes sets a path either, because the
-- application's triggers on these tables would inherit it. So queries are SQL-standard bodies, whose names are bound
-- as they are created, and the PL/pgSQL around them spells out pg_catalog, for types and operators too.

-- ---- Bytes from outside, as text ----

CREATE OR REPLACE FUNCTION outboxd.text_or_null(bytes bytea) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN pg_catalog.convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION outboxd.bytes_of(content text) RETURNS bytea LANGUAGE sql STABLE
RETURN convert_to(content, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN name 'SQL_ASCII' ELSE 'UTF8' END);

CREATE OR REPLACE FUNCTION outboxd.inbox_label(bytes bytea, as_text text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN length(bytes) > 1000 THEN E'\\xsha256:' || encode(sha256(bytes), 'hex')
            WHEN as_text IS NULL OR starts_with(as_text, E'\\x') THEN E'\\x' || encode(bytes, 'hex')
            ELSE as_text END;

ALTER FUNCTION outboxd.json_as_ascii(bytea) SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.form_unescape(text) SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION outboxd.form(text) SET search_path = pg_catalog, pg_temp;

-- ---- Consumers that keep no inbox ----

CREATE OR REPLACE FUNCTION outboxd.first_time(consumer text, message_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(consumer, '') OPERATOR(pg_catalog.=) '' OR coalesce(message_id, '') OPERATOR(pg_catalog.=) '' THEN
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

CREATE OR REPLACE FUNCTION outboxd.first_time(consumer text, message_id uuid) RETURNS boolean LANGUAGE sql
RETURN outboxd.first_time(consumer, message_id::text);

-- ---- Storing ----

CREATE OR REPLACE FUNCTION outboxd.inbox_store(inbox text, ids bytea[], keys bytea[], payloads bytea[],
                                               headers bytea[], defects bytea[]) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stored integer;
BEGIN
    IF coalesce(inbox, '') OPERATOR(pg_catalog.=) '' OR pg_catalog.array_position(ids, NULL) IS NOT NULL
       OR '' OPERATOR(pg_catalog.=) ANY (ids) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a message needs an inbox and an id, neither NULL nor empty';
    END IF;
    -- The sender is told that the message is safe, whatever the database's default is.
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.=) 'off' THEN
        PERFORM pg_catalog.set_config('synchronous_commit', 'on', true);
    END IF;

    -- Nearly every batch is all new and all text. Assuming so about halves its cost.
    IF pg_catalog.cardinality(ids) OPERATOR(pg_catalog.>) 1
       AND coalesce(pg_catalog.cardinality(pg_catalog.array_remove(defects, NULL)), 0) OPERATOR(pg_catalog.=) 0 THEN
        BEGIN
            INSERT INTO outboxd.inbox (inbox, message_id, key, payload, headers)
            SELECT inbox_store.inbox, outboxd.inbox_label(m.id, pg_catalog.convert_from(m.id, 'UTF8')),
                   outboxd.inbox_label(m.key, pg_catalog.convert_from(m.key, 'UTF8')),
                   pg_catalog.convert_from(m.payload, 'UTF8'),
                   pg_catalog.convert_from(m.headers, 'UTF8')::pg_catalog.jsonb
            FROM (SELECT pg_catalog.unnest(ids), pg_catalog.unnest(keys), pg_catalog.unnest(payloads),
                         pg_catalog.unnest(headers)) AS m (id, key, payload, headers);
            RETURN pg_catalog.cardinality(ids);
        EXCEPTION WHEN unique_violation OR character_not_in_repertoire OR untranslatable_character THEN
            NULL;
        END;
    END IF;

    INSERT INTO outboxd.inbox (inbox, message_id, key, payload, payload_bytes, headers, last_error, quarantined_at)
    SELECT inbox_store.inbox, outboxd.inbox_label(m.id, outboxd.text_or_null(m.id)),
           outboxd.inbox_label(m.key, outboxd.text_or_null(m.key)),
           body.as_text, CASE WHEN body.as_text IS NULL THEN m.payload END,
           coalesce(outboxd.text_or_null(m.headers), outboxd.json_as_ascii(m.headers))::pg_catalog.jsonb,
           coalesce(outboxd.text_or_null(m.defect), pg_catalog.encode(m.defect, 'escape')),
           CASE WHEN m.defect IS NOT NULL THEN pg_catalog.now() END
    FROM (SELECT pg_catalog.unnest(ids), pg_catalog.unnest(keys), pg_catalog.unnest(payloads),
                 pg_catalog.unnest(headers), pg_catalog.unnest(defects)) AS m (id, key, payload, headers, defect),
         outboxd.text_or_null(m.payload) AS body (as_text)
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS stored = ROW_COUNT;
    RETURN stored;
END $$;

CREATE OR REPLACE FUNCTION outboxd.inbox_put(inbox text, message_id text, key text, payload bytea, headers jsonb)
RETURNS boolean LANGUAGE sql
RETURN outboxd.inbox_store(inbox, ARRAY[outboxd.bytes_of(message_id)], ARRAY[outboxd.bytes_of(key)],
                           ARRAY[payload], ARRAY[outboxd.bytes_of(headers::text)], NULL) = 1;

-- A worker that undoes its work on a dead letter must know whether the destination may have acted after all.
DROP FUNCTION outboxd.report_dead_letter(text, text, text, text, text, text, text, text, bytea);
CREATE FUNCTION outboxd.report_dead_letter(inbox text, id text, key text, topic text, type text, transport text,
                                           class text, error text, response bytea,
                                           may_have_arrived boolean DEFAULT true) RETURNS boolean LANGUAGE sql
RETURN outboxd.inbox_put(inbox, id || '/dead-letter/' || gen_random_uuid(), key, coalesce(response, ''),
    jsonb_build_object('outcome', 'dead-letter', 'event-id', id, 'topic', topic, 'type', type, 'transport', transport,
                       'class', class, 'summary', error, 'may-have-arrived', may_have_arrived::text));

-- ---- Workers ----

-- This and the next two are inlined into inbox_take, and so evaluated only as far as that reads.
CREATE OR REPLACE FUNCTION outboxd.inbox_key_heads(name text, first text, last text) RETURNS SETOF text
LANGUAGE sql STABLE BEGIN ATOMIC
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
    SELECT message_id FROM head;
END;

-- The key of the message that lies this fraction of the way from the oldest pending one to the newest.
CREATE FUNCTION outboxd.inbox_key_at(name text, fraction double precision) RETURNS SETOF text
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH pending AS NOT MATERIALIZED (SELECT m.seq, m.key FROM outboxd.inbox m
                                      WHERE m.inbox = name AND m.processed_at IS NULL AND m.quarantined_at IS NULL)
    SELECT p.key FROM pending p
    WHERE p.seq >= (SELECT low.seq + (fraction * (high.seq - low.seq))::bigint
                    FROM (SELECT seq FROM pending ORDER BY seq LIMIT 1) AS low,
                         (SELECT seq FROM pending ORDER BY seq DESC LIMIT 1) AS high)
    ORDER BY p.seq LIMIT 1;
END;

-- The ids of the messages that are first in their keys, oldest first. If too few of the oldest can go, the rest is
-- searched key by key from start_key and not row by row, so that a million messages behind one key cost one step.
CREATE FUNCTION outboxd.inbox_candidates(name text, max_rows integer, due timestamptz, start_key text)
RETURNS SETOF text LANGUAGE sql STABLE BEGIN ATOMIC
    WITH oldest AS (
        SELECT m.message_id, m.key, m.seq FROM outboxd.inbox m
        WHERE m.inbox = name AND m.processed_at IS NULL AND m.quarantined_at IS NULL
          AND (m.next_attempt_at IS NULL OR m.next_attempt_at <= due)
        ORDER BY m.seq LIMIT 4 * max_rows::bigint + 100)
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
    WHERE (SELECT count(*) FROM oldest) = 4 * max_rows::bigint + 100;
END;

-- Marks up to max_rows messages as processed and returns them; a rollback gives them back. The planner settings keep
-- the plans independent of statistics, which are usually taken while nothing is pending.
--
-- It leaves two marks for inbox_fail_too_late. A message that was taken before has a next_attempt_at; after a rollback,
-- the row's xmax shows that. And a session that takes such a message keeps its transaction in outboxd.retaken_by.
CREATE OR REPLACE FUNCTION outboxd.inbox_take(inbox text, max_rows integer DEFAULT 1) RETURNS SETOF outboxd.inbox
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    name ALIAS FOR $1;
    due constant pg_catalog.timestamptz := pg_catalog.clock_timestamp();
    fraction constant double precision := pg_catalog.random(); -- So that no key is always last.
    wanted integer := max_rows;
    start_key pg_catalog.text;
    candidate pg_catalog.text;
    retried_at pg_catalog.timestamptz;
    taken outboxd.inbox;
BEGIN
    IF name IS NULL OR max_rows IS NULL OR max_rows OPERATOR(pg_catalog.<) 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'outboxd.inbox_take needs an inbox, and max_rows of 1 or more';
    END IF;
    SELECT * INTO start_key FROM outboxd.inbox_key_at(name, fraction);

    FOR candidate IN SELECT * FROM outboxd.inbox_candidates(name, max_rows, due, start_key) LOOP
        -- coalesce() hides the condition from the partial indexes, which leaves the planner only the primary key.
        SELECT coalesce(m.next_attempt_at, CASE WHEN m.xmax OPERATOR(pg_catalog.<>) 0 THEN due END) INTO retried_at
        FROM outboxd.inbox m
        WHERE m.inbox OPERATOR(pg_catalog.=) name AND m.message_id OPERATOR(pg_catalog.=) candidate
          AND coalesce(m.processed_at, m.quarantined_at) IS NULL
          AND (m.next_attempt_at IS NULL OR m.next_attempt_at OPERATOR(pg_catalog.<=) due)
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        UPDATE outboxd.inbox m
        SET processed_at = pg_catalog.now(), taken_by = pg_catalog.pg_current_xact_id(), next_attempt_at = retried_at
        WHERE m.inbox OPERATOR(pg_catalog.=) name AND m.message_id OPERATOR(pg_catalog.=) candidate
        RETURNING m.* INTO taken;
        IF retried_at IS NOT NULL THEN
            PERFORM pg_catalog.set_config('outboxd.retaken_by', taken.taken_by::pg_catalog.text, false);
        END IF;
        RETURN NEXT taken;
        wanted := wanted OPERATOR(pg_catalog.-) 1;
        EXIT WHEN wanted OPERATOR(pg_catalog.=) 0;
    END LOOP;
END $$;

-- For an inbox_fail that found nothing to give back. Returns false if someone else has dealt with the message.
--
-- If the message was taken only once, or last by this session, the take that was committed is the caller's own. That
-- is an error, since the message counts as processed though its work failed. It is not given back, because a caller
-- that only lost the answer to its COMMIT would then have the work done twice.
CREATE FUNCTION outboxd.inbox_fail_too_late(name text, id text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    message record;
    remedy constant text := format('if its work was not done, give it back with UPDATE outboxd.inbox '
                                   'SET processed_at = NULL WHERE inbox = %L AND message_id = %L', name, id);
BEGIN
    SELECT m.taken_by, m.next_attempt_at INTO message FROM outboxd.inbox m WHERE m.inbox = name AND m.message_id = id;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('inbox %L has no message %L', name, id),
            HINT = 'Pass the inbox and message_id of a row that outboxd.inbox_take returned.';
    ELSIF message.taken_by IS NULL THEN
        RETURN false;
    ELSIF message.next_attempt_at IS NULL OR message.taken_by::text = current_setting('outboxd.retaken_by', true) THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('message %L of inbox %L cannot fail: the transaction that took it has committed, as it '
                             'does at once under autocommit; %s', id, name, remedy),
            HINT = 'Call outboxd.inbox_take, do the work and call outboxd.inbox_fail between one BEGIN and its COMMIT.';
    END IF;
    RAISE WARNING 'message % of inbox % cannot fail: another transaction has processed it; %',
        quote_literal(id), quote_literal(name), remedy;
    RETURN false;
END $$;

CREATE FUNCTION outboxd.inbox_retry_at(attempts integer, base interval, cap interval) RETURNS timestamptz LANGUAGE sql
RETURN clock_timestamp() + (1 + random()) / 2 * make_interval(
    secs => least(extract(epoch FROM cap), extract(epoch FROM base) * 2 ^ least(attempts, 60)));

CREATE OR REPLACE FUNCTION outboxd.inbox_fail(inbox text, message_id text, error text, permanent boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    policy outboxd.inbox_state := (SELECT s FROM outboxd.inbox_state s
                                   WHERE s.inbox OPERATOR(pg_catalog.=) inbox_fail.inbox);
BEGIN
    UPDATE outboxd.inbox m
    SET processed_at = NULL, taken_by = NULL, attempts = m.attempts OPERATOR(pg_catalog.+) 1,
        last_error = pg_catalog.left(error, 2000),
        quarantined_at = CASE WHEN permanent OR (m.attempts OPERATOR(pg_catalog.+) 1)
                                                OPERATOR(pg_catalog.>=) coalesce(policy.max_attempts, 8)
                              THEN pg_catalog.now() END,
        next_attempt_at = outboxd.inbox_retry_at(m.attempts, coalesce(policy.backoff_base, '1s'),
                                                 coalesce(policy.backoff_cap, '30s'))
    WHERE m.inbox OPERATOR(pg_catalog.=) inbox_fail.inbox AND m.message_id OPERATOR(pg_catalog.=) inbox_fail.message_id
      AND (coalesce(m.processed_at, m.quarantined_at) IS NULL
           OR m.taken_by OPERATOR(pg_catalog.=) pg_catalog.pg_current_xact_id());
    IF FOUND THEN
        RETURN true;
    END IF;
    RETURN outboxd.inbox_fail_too_late(inbox, message_id);
END $$;

-- ---- Operators ----

CREATE OR REPLACE FUNCTION outboxd.inbox_erase(key text) RETURNS bigint LANGUAGE sql BEGIN ATOMIC
    WITH erased AS (
        UPDATE outboxd.inbox m
        SET quarantined_at = NULL, processed_at = coalesce(m.processed_at, now()), emptied = true,
            key = NULL, payload = NULL, payload_bytes = NULL, headers = NULL, last_error = NULL
        WHERE m.key IN ($1, outboxd.inbox_label(outboxd.bytes_of($1), $1)) RETURNING 1)
    SELECT count(*) FROM erased;
END;

CREATE OR REPLACE FUNCTION outboxd.inbox_expire(name text, keep_processed interval, remember_ids interval,
                                                max_rows integer)
RETURNS bigint LANGUAGE sql SET enable_seqscan = off SET enable_sort = off SET jit = off BEGIN ATOMIC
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
    SELECT (SELECT count(*) FROM emptied) + (SELECT count(*) FROM forgotten);
END;

ALTER FUNCTION outboxd.inbox_status() SET search_path = pg_catalog, pg_temp;
