-- $1: a table. A sequence counts only if it is the column's whole default, and rises by one with no cache.
SELECT a.attname, format_type(a.atttypid, a.atttypmod),
       CASE WHEN base.typcategory = 'S' THEN 'text' WHEN base.typtype = 'e' THEN 'enum' ELSE base.typname END,
       a.attnotnull, a.atthasdef OR a.attidentity <> '',
       EXISTS (SELECT FROM pg_index i WHERE i.indrelid = a.attrelid AND i.indisunique AND i.indisvalid
                                        AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum AND i.indpred IS NULL),
       drawn.sequence, drawn.rises,
       CASE WHEN base.typname IN ('varchar', 'bpchar') THEN nullif(greatest(a.atttypmod, base.typmod), -1) - 4 END,
       a.attnum, a.attgenerated <> '', a.atttypid, base.typname, greatest(a.atttypmod, base.typmod)
FROM pg_attribute a
CROSS JOIN LATERAL (
    WITH RECURSIVE domains (oid, typmod) AS (
        SELECT a.atttypid, -1
        UNION ALL
        SELECT t.typbasetype, greatest(d.typmod, t.typtypmod) FROM domains d JOIN pg_type t USING (oid) WHERE t.typtype = 'd')
    SELECT t.typname, t.typtype, t.typcategory, d.typmod FROM domains d JOIN pg_type t USING (oid) WHERE t.typtype <> 'd'
) base
LEFT JOIN LATERAL (
    SELECT format('%I.%I', n.nspname, c.relname) AS sequence,
           s.seqincrement = 1 AND s.seqcache = 1 AND NOT s.seqcycle AS rises
    FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE s.seqrelid IN (
        SELECT objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = a.attrelid
          AND refobjsubid = a.attnum AND deptype = 'i'
        UNION ALL
        SELECT p.refobjid FROM pg_attrdef d JOIN pg_depend p ON p.classid = 'pg_attrdef'::regclass AND p.objid = d.oid
        WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum AND p.refclassid = 'pg_class'::regclass
          AND pg_get_expr(d.adbin, d.adrelid) = format('nextval(%L::regclass)', p.refobjid::regclass))
) drawn ON true
WHERE a.attrelid = $1::regclass AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
