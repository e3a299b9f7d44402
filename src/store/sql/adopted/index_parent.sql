BEGIN
    -- This builds nothing: it gathers the partitions' indexes, and has new partitions get one.
    PERFORM outboxd.lock_politely({outbox}, 'SHARE');
    CREATE INDEX IF NOT EXISTS {index} ON {table} {definition};
END
