/* The state of the whole system as one JSON object, read from the database alone. `status` prints it, and the gauges
 * of /metrics come from it. docs/operations.md lists its members. */
#pragma once

#include "store/desk.h"

json_t *status_read(const Desk *desk, GError **error);
/* After a failure to read: if a transaction has locked a table against all readers, adds which one. */
void status_blame_locks(Db *db, GError **error);
