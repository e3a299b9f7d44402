/* Finding events, wherever they are, and what happened to them. A `limit` of 0 is none. */
#pragma once

#include "store/desk.h"

/* Undelivered events but dead letters, oldest first; `limit` is for each outbox. */
bool events_list(const Desk *desk, const Selection *selection, bool only_retrying, int limit, RowSink sink, void *owner,
                 GError **error);
/* Every row that the selection matches in any outbox, then its kept deliveries. */
bool events_find(const Desk *desk, const Selection *selection, bool with_content, RowSink sink, void *owner,
                 GError **error);
/* The latest kept deliveries and actions of operators, oldest first. */
bool events_history(const Desk *desk, const Selection *selection, int limit, RowSink sink, void *owner, GError **error);
