-- What the role $3, or else the connected one, lacks of the privileges $1 on the relations $2.
SELECT role, string_agg(lack, ', ') FROM coalesce($3::name, current_user) AS role, LATERAL (
    SELECT DISTINCT 'USAGE on schema ' || relnamespace::regnamespace AS lack FROM pg_class
    WHERE oid = ANY ($2::text[]::regclass[]) AND NOT has_schema_privilege(role, relnamespace, 'USAGE')
    UNION ALL
    SELECT privilege || ' on ' || relation
    FROM unnest($1::text[], $2::text[]) AS wanted (privileges, relation), string_to_table(privileges, ', ') AS privilege
    WHERE NOT has_table_privilege(role, relation, privilege)) lacks
GROUP BY role
