/* Finds the rows of events in hand again, and tells what has become of them. An address names one version of a row,
 * so a row that is at its address is unchanged. Any other is read again, and its digest says whether it only moved. */
#pragma once

#include "store/source.h"

/* The RowVersion of each of `events`, in ascending order. Appends the events to `ordered` in that same order. */
GArray *row_versions_of(const GPtrArray *events, GPtrArray *ordered);

/* Each of these takes an array of RowVersion in ascending order. */

/* Adds the three parameters of sql/at_addresses.sql. */
void row_versions_add_addresses(Params *params, const GArray *versions);
/* Sets each one's state, by its address if it can. A row that was found gets its new address and payload digest. */
bool row_versions_check(Db *db, const Source *source, GArray *versions, GError **error);
/* Likewise, but reads every row. `*server_started` says on which server the addresses hold. */
bool row_versions_reread(Db *db, const Source *source, GArray *versions, int64_t *server_started, GError **error);
