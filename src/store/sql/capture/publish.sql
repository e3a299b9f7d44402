-- Inserts only: a publication of updates or deletes makes them fail on a table with no primary key.
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {publication})
       AND NOT EXISTS (SELECT FROM outboxd.capture WHERE slot = {slot} AND publication = {publication}
                                                     AND lsn IS NOT NULL) THEN
        CREATE PUBLICATION {publication_name} FOR TABLE {table}
        WITH (publish = 'insert', publish_via_partition_root = true);
    END IF;
END
