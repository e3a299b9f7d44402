    -- Before PostgreSQL 17 a partition does not share its parent's identity. A default needs a grant instead.
    ALTER TABLE {table} ADD COLUMN outboxd_seq bigint NOT NULL DEFAULT 0;
    CREATE SEQUENCE {sequence};
    EXECUTE format('ALTER SEQUENCE %s OWNER TO %s', {sequence_name},
                   (SELECT relowner::regrole FROM pg_class WHERE oid = {outbox}::regclass));
    ALTER SEQUENCE {sequence} OWNED BY {table}.outboxd_seq;
    GRANT USAGE ON SEQUENCE {sequence} TO PUBLIC;
    ALTER TABLE {table} ALTER COLUMN outboxd_seq SET DEFAULT nextval({sequence_name});
