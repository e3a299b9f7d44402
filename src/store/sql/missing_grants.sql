-- For the role $5, or else the connected one: what it lacks, and the tables whose rows policies may hide from it.
-- $1 to $3 run in step: privileges, the columns that they are limited to or '', and relations. $4 is the kind of role
-- whose functions it must be able to call, or NULL.
WITH wanted AS (
    SELECT privilege, columns, relation, relation::regclass AS oid
    FROM unnest($1::text[], $2::text[], $3::text[]) AS w (privileges, columns, relation),
         string_to_table(privileges, ', ') AS privilege)
SELECT quote_ident(role), role,
       (SELECT string_agg(lack, ', ') FROM (
            SELECT DISTINCT 'USAGE on schema ' || relnamespace::regnamespace AS lack
            FROM pg_class JOIN wanted USING (oid) WHERE NOT has_schema_privilege(role, relnamespace, 'USAGE')
            UNION ALL
            SELECT privilege || ' on ' || relation FROM wanted
            WHERE CASE columns WHEN '' THEN NOT has_table_privilege(role, oid, privilege)
                               ELSE EXISTS (SELECT FROM string_to_table(columns, ', ') AS name
                                            WHERE NOT has_column_privilege(role, oid, name, privilege)) END
            UNION ALL
            SELECT 'EXECUTE on ' || string_agg(DISTINCT 'outboxd.' || proname, ', ')
            FROM pg_proc JOIN outboxd.functions_for($4) AS called (oid) USING (oid)
            WHERE NOT has_function_privilege(role, oid, 'EXECUTE')) AS lacks),
       (SELECT string_agg(DISTINCT relation, ', ') FROM pg_class JOIN wanted USING (oid)
        WHERE relrowsecurity AND EXISTS (
            SELECT FROM pg_roles r WHERE rolname = role AND NOT (rolsuper OR rolbypassrls)
                                     AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))))
FROM coalesce($5::name, current_user) AS role
