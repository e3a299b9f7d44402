/* One relay's claim on lanes, kept up by heartbeats.
 *
 * The database grants lanes and names each relay's fair share. A relay above its share stops using the excess, and
 * gives it up in the first heartbeat after those lanes' sends were settled. A relay that cannot renew stops sending,
 * by its own clock, before the lease ends by the database's. */
#pragma once

#include "base/clock.h"
#include "core/lanes.h"

#include <stdbool.h>

typedef struct {
    Micros duration;
    bool joined;   /* The database has known this relay. Until then, a heartbeat may register it. */
    int64_t beats; /* Numbers the heartbeats, so that the database can ignore one that arrives late. */
    Lanes owned;
    Lanes kept; /* Of those, the ones that it is not giving up. */
    Micros beat_started_at, next_beat_at, send_until;
    Micros clock_offset; /* The database's clock less the relay's, as heartbeats have shown it. */
} Lease;

/* `lease` is zeroed, or one that has ended. */
void lease_init(Lease *lease, Micros duration);

/* The lanes that routes may read and send now. */
Lanes lease_usable(const Lease *lease, Micros now);
/* Starts a heartbeat; returns the lanes to hold on to. `settled`: nothing of a lane that is not kept is in hand. */
Lanes lease_begin_beat(Lease *lease, Micros now, bool settled);
void lease_on_renewed(Lease *lease, Micros now, Micros database_time, Lanes owned, int share);
void lease_on_failed(Lease *lease, Micros now);
