DECLARE
    outboxd_batch record;
BEGIN
    -- Newest first and counting down, so that what an interrupted run leaves comes before what it has done. A row that
    -- someone updates meanwhile is caught by the next pass.
    FOR pass IN 1..5 LOOP
        FOR outboxd_batch IN
            SELECT array_agg(relation ORDER BY rank) AS relations, array_agg(address ORDER BY rank) AS addresses,
                   array_agg(writer ORDER BY rank) AS writers
            FROM (SELECT e.tableoid AS relation, e.ctid AS address, e.xmin AS writer, row_number() OVER (
                      ORDER BY {newest_first}age(e.xmin), e.cmin::text::bigint DESC, e.ctid DESC) AS rank
                  FROM {table} e WHERE e.outboxd_seq = 0 AND {pending}) waiting
            GROUP BY rank / 5000 ORDER BY rank / 5000
        LOOP
            UPDATE {table} e SET outboxd_seq = n.number
            FROM (SELECT *, nextval('outboxd.backlog_seq') AS number
                  FROM unnest(outboxd_batch.relations, outboxd_batch.addresses, outboxd_batch.writers)
                       AS batch (relation, address, writer)) n
            WHERE e.ctid = ANY (outboxd_batch.addresses) AND e.ctid = n.address AND e.tableoid = n.relation
              AND e.xmin = n.writer AND outboxd.use_roles_search_path();
            COMMIT;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
END
