CREATE SCHEMA IF NOT EXISTS outboxd;

-- A program written for schema version N may use the schema if usable_from <= N <= version. A migration that only
-- adds leaves usable_from alone, so that relays can be upgraded one by one after it.
CREATE TABLE outboxd.schema_version (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version integer NOT NULL,
    usable_from integer NOT NULL
);
INSERT INTO outboxd.schema_version (version, usable_from) VALUES (1, 1);
