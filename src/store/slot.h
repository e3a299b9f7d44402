/* The beginning and the end of a capture. `wire` is a replication connection; neither it nor `db` may have a timeout,
 * because a new slot waits for the transactions that are open. */
#pragma once

#include "store/capture.h"

/* Unless capture has begun: creates the slot, or takes over the one that is there, and spools the existing rows.
 * Sets `state`, whose position stays 0 while another program reads the slot. Closes `wire`. */
bool slot_begin(Db *db, Db *wire, const Capture *capture, CaptureState *state, GError **error);
/* Has the server copy the slot to its standbys, where it can. Nobody may be reading it. */
bool slot_enable_failover(Db *wire, const Capture *capture, const CaptureState *state, GError **error);
/* Drops the slot and forgets its position. */
bool slot_remove(Db *db, const char *slot, GError **error);
