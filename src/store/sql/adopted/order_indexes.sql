-- The predicates of the valid indexes of table $1 that lead with column $2, which is spelled as in SQL.
SELECT pg_get_expr(i.indpred, i.indrelid)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
     JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
WHERE i.indrelid = $1::regclass AND i.indisvalid AND m.amname = 'btree' AND i.indoption[0] = 0
  AND a.attname = (parse_ident($2))[1]
