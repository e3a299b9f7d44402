-- Version 2: what the roles of version 1 gain and lose.

-- The functions that a 'writer', 'worker' or 'relay' calls. An application's roles call those named here, and whatever
-- these call in turn. A relay calls the others. Nobody gets a function that runs as its owner by this rule.
CREATE FUNCTION outboxd.functions_for(kind text) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE own AS MATERIALIZED (
        SELECT oid, proname FROM pg_proc
        WHERE pronamespace = 'outboxd'::regnamespace AND prokind = 'f' AND NOT prosecdef
          AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
    ), documented (caller, proname) AS (
        VALUES ('writer', 'publish'), ('writer', 'first_time'),
               ('worker', 'inbox_take'), ('worker', 'inbox_fail'), ('worker', 'first_time'), ('worker', 'form')
    ), called AS (
        SELECT oid FROM own LEFT JOIN documented USING (proname) WHERE coalesce(caller, 'relay') = kind
        UNION
        SELECT own.oid FROM called, regexp_matches(pg_get_functiondef(called.oid), 'outboxd[.]([a-z_0-9]+)[(]', 'g') AS m
                            JOIN own ON own.proname = m[1])
    SELECT oid FROM called
$$;

-- PostgreSQL lets everyone call a new function, but default privileges can say otherwise. It leaves out what its
-- caller may not grant, which `init` then reports.
CREATE FUNCTION outboxd.grant_functions(kind text, grantee text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    functions constant text := (SELECT string_agg(f::regprocedure::text, ', ') FROM outboxd.functions_for(kind) AS f
                                WHERE has_function_privilege(f, 'EXECUTE WITH GRANT OPTION'));
BEGIN
    IF functions IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', functions, grantee);
    END IF;
END $$;

DO $$
DECLARE
    holder record;
BEGIN
    -- A role's kind shows in the grants that it holds itself, so a group is treated and its members follow.
    FOR holder IN
        SELECT DISTINCT kind, coalesce(rolname, 'public') AS name
        FROM (VALUES ('writer', 'outboxd.outbox', 'INSERT'), ('worker', 'outboxd.inbox', 'UPDATE'),
                     ('relay', 'outboxd.relay', 'UPDATE')) AS sign (kind, relation, privilege)
             JOIN pg_class c ON c.oid = relation::regclass
             JOIN aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) AS acl ON acl.privilege_type = privilege
             LEFT JOIN pg_roles r ON r.oid = acl.grantee
    LOOP
        PERFORM outboxd.grant_functions(holder.kind, holder.name);
    END LOOP;

    -- Writers could update every column of the inbox, and keep those that taking and failing change. An owner cannot
    -- revoke what another role granted, except by cascade, so all lose the privilege, and the relays get it back.
    FOR holder IN
        WITH held AS MATERIALIZED (
            SELECT coalesce(rolname, 'public') AS name, bool_or(is_grantable) AS may_grant
            FROM pg_class c, aclexplode(c.relacl) AS acl LEFT JOIN pg_roles r ON r.oid = acl.grantee
            WHERE c.oid = 'outboxd.inbox'::regclass AND privilege_type = 'UPDATE' AND grantee <> c.relowner
            GROUP BY 1)
        SELECT 1 AS step, format('REVOKE UPDATE ON outboxd.inbox FROM %I CASCADE', name) AS statement FROM held
        UNION ALL
        SELECT 2, format('GRANT UPDATE %s ON outboxd.inbox TO %I %s',
                         CASE WHEN NOT has_table_privilege(name, 'outboxd.relay', 'UPDATE')
                              THEN '(processed_at, taken_by, attempts, next_attempt_at, last_error, quarantined_at)' END,
                         name, CASE WHEN may_grant THEN 'WITH GRANT OPTION' END)
        FROM held ORDER BY step
    LOOP
        EXECUTE holder.statement;
    END LOOP;
END $$;
