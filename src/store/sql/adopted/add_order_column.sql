BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = {outbox}::regclass AND attname = 'outboxd_seq') THEN
        RETURN;
    END IF;
    PERFORM outboxd.lock_politely({outbox}, 'ACCESS EXCLUSIVE');
{statements}    -- If relays knew the table by other numbers, any of its events may have arrived.
    UPDATE outboxd.origin SET origin = 'restored' WHERE outbox = {outbox};
END
