SELECT current_user, string_agg(privilege || ' on ' || relation, ', ')
FROM unnest($1::text[], $2::text[]) AS wanted (privileges, relation), string_to_table(privileges, ', ') AS privilege
WHERE NOT has_table_privilege(relation, privilege)
