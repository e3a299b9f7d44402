-- Has PostgreSQL print an expression. The statement runs, on no rows, so that the search path is ours by the time that
-- its plan is printed. Columns are qualified only where there are two relations.
EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) SELECT {expression}
FROM pg_catalog.unnest(CASE WHEN pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true) IS NULL
                            THEN ARRAY[]::{table}[] END) e{second_relation}
