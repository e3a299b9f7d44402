/* The least that each role needs: one list, from which `init` grants and by which `run` checks. */
#pragma once

#include "store/outbox.h"

typedef enum {
    ROLE_RELAY,
    ROLE_WRITER
} RoleKind;

/* `outboxes` may be NULL, for the outboxd schema alone. */
void grants_append_sql(GString *sql, RoleKind kind, const char *role, const GPtrArray *outboxes);
/* Whether the connected role can be a relay. */
bool grants_check(Db *db, const GPtrArray *outboxes, GError **error);
