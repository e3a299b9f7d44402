-- $1: the first position, or NULL while the slot is being created.
INSERT INTO outboxd.capture (slot, name, source, publication, lsn, verified_lsn, identity, relations)
SELECT {slot}, {name}, {source}, {publication}, $1::pg_lsn, $1, i, ARRAY[(i ->> 'table')::oid]
FROM outboxd.capture_identity({source}, {publication}) i
ON CONFLICT (slot) DO UPDATE
SET (name, source, publication, lsn, verified_lsn, identity, relations) =
    (excluded.name, excluded.source, excluded.publication, excluded.lsn, excluded.lsn, excluded.identity, excluded.relations)
