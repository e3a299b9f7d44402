/* The least that each role needs: one list, from which `init` grants and by which `run` checks. */
#pragma once

#include "store/outbox.h"

typedef enum {
    ROLE_RELAY,
    ROLE_WRITER,
    ROLE_WORKER
} RoleKind;

void grants_append_sql(GString *sql, RoleKind kind, const char *role, const GPtrArray *outboxes);
/* Whether the role, or with NULL the connected one, has them all. Row security that applies to a relay fails the
 * connected role, and is logged for any other. */
bool grants_check(Db *db, RoleKind kind, const char *role, const GPtrArray *outboxes, GError **error);
/* Likewise for a relay's grants on a captured table, whose name is qualified and quoted. */
bool grants_check_captured(Db *db, const char *role, const char *table, GError **error);
