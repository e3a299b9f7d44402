/* The least that each role needs: one list, from which `init` grants and by which `run` checks. */
#pragma once

#include "store/outbox.h"

typedef enum {
    ROLE_RELAY,
    ROLE_WRITER,
    ROLE_WORKER
} RoleKind;

void grants_append_sql(GString *sql, RoleKind kind, const char *role, const GPtrArray *outboxes);
/* Whether the role, or with NULL the connected one, has them all. */
bool grants_check(Db *db, RoleKind kind, const char *role, const GPtrArray *outboxes, GError **error);
