/* A relay's one conversation about its lease. It also carries the relay's report out, and operators' orders in. */
#pragma once

#include "core/lanes.h"
#include "store/db.h"

#include <jansson.h>

typedef struct {
    const char *relay, *name;
    bool joining, wants_lanes;
    int64_t beat;
    Micros lease;
    Lanes keep;
    char *report;          /* JSON, for `status`. */
    char *transports_seen; /* JSON: by transport, {"alive_us", "looks_up"}. See outboxd.transport. */

    Lanes owned;
    int share;
    Micros database_time;
    int64_t refreshes, retries; /* See outboxd.orders. */
    json_t *transports;         /* By name: {"paused", "alive_us"}. May be NULL. */
} Heartbeat;

bool heartbeat_send(Db *db, Heartbeat *heartbeat, GError **error);
void heartbeat_clear(Heartbeat *heartbeat);

/* Ends the lease now. `settled`: no event's fate is unknown. */
bool heartbeat_leave(Db *db, const char *relay, bool settled, GError **error);
