/* The inboxes' quarantined messages, which `dlq` treats as dead letters of a class of their own. */
#pragma once

#include "store/dead_letters.h"

#define QUARANTINE_CLASS "quarantined"

bool quarantine_list(const Desk *desk, const Selection *selection, RowSink sink, void *owner, GError **error);
/* One row: how many; their ids as JSON, if the selection names any; the present time. */
PGresult *quarantine_count(const Desk *desk, const Selection *selection, GError **error);
/* Replays or discards them all, in short transactions, and adds to `walk->done`. `correction` may be NULL. */
bool quarantine_release(const Desk *desk, const Selection *selection, const Correction *correction,
                        DeadLetterWalk *walk, GError **error);
