/* The `outboxd` schema: which version this program needs, and the SQL that leads there. */
#pragma once

#include "store/db.h"

enum {
    SCHEMA_VERSION = 2
};

/* 0 if there is no schema yet; -1 on error, which includes a schema that this program may not use. */
int schema_installed_version(Db *db, GError **error);
/* Fails unless this program may use the installed schema as it is. */
bool schema_check(Db *db, GError **error);
bool schema_check_versions(int64_t version, int64_t usable_from, GError **error);

/* db_begin, for one `init` at a time: several relays may run it as they start. */
bool schema_begin_change(Db *db, GError **error);
/* Appends the statements that lead from `version` to SCHEMA_VERSION. They belong in one transaction. */
void schema_append_migrations(GString *sql, int version);
