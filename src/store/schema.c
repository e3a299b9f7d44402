#include "store/schema.h"

#include "store/sql_text.h"

/* Each step leads to `version`. Released steps never change: a new version adds its own. */
static const struct {
    int version;
    const char *sql;
} steps[] = {
    {1, sql_schema_version},    {1, sql_schema_outbox},      {1, sql_schema_relay},    {1, sql_schema_inbox},
    {1, sql_schema_delivery},   {1, sql_schema_adoption},    {1, sql_schema_capture},  {2, sql_schema_v2_locks},
    {2, sql_schema_v2_outbox},  {2, sql_schema_v2_delivery}, {2, sql_schema_v2_relay}, {2, sql_schema_v2_mapping},
    {2, sql_schema_v2_capture}, {2, sql_schema_v2_inbox},    {2, sql_schema_v2_roles}, {2, sql_schema_v2_version},
};

bool schema_check_versions(int64_t version, int64_t usable_from, GError **error)
{
    if (usable_from > SCHEMA_VERSION)
        return fail(error, ERROR_SCHEMA,
                    "the outboxd schema is at version %d, which is too new for this program (written for version %d); "
                    "upgrade outboxd",
                    (int)version, SCHEMA_VERSION);
    if (version < SCHEMA_VERSION)
        return fail(error, ERROR_SCHEMA,
                    "the outboxd schema is at version %d and this program needs version %d; run `outboxd init`",
                    (int)version, SCHEMA_VERSION);
    return true;
}

int schema_installed_version(Db *db, GError **error)
{
    g_autoptr(PGresult) exists = db_query(db, "SELECT to_regclass('outboxd.schema_version') IS NOT NULL", NULL, error);
    if (!exists || !result_bool(exists, 0, 0))
        return exists ? 0 : -1;
    g_autoptr(PGresult) row =
        db_query(db, "SELECT max(version), max(usable_from) FROM outboxd.schema_version", NULL, error);
    if (!row)
        return -1;
    int version = (int)result_int(row, 0, 0, 0);
    return schema_check_versions(MAX(version, SCHEMA_VERSION), result_int(row, 0, 1, 0), error) ? version : -1;
}

bool schema_check(Db *db, GError **error)
{
    int version = schema_installed_version(db, error);
    if (version == 0)
        return fail(error, ERROR_SCHEMA, "this database has no outboxd schema; run `outboxd init`");
    return version > 0 && schema_check_versions(version, 0, error);
}

bool schema_begin_change(Db *db, GError **error)
{
    return db_begin(db, error) && db_script(db, "SELECT pg_advisory_xact_lock(1869968482, 3)", error);
}

void schema_append_migrations(GString *sql, int version)
{
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        if (steps[i].version > version)
            g_string_append_printf(sql, "%s\n", steps[i].sql);
    }
}
