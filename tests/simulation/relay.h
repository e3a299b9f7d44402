/* Shared by relay.c, which stands in for src/daemon, and requests.c, which stands in for its threads. */
#pragma once

#include "world.h"

typedef struct {
    SimRelay *relay;
    int transport;
    Gate gate;
    Route *route;
    /* Of the present outage, for the check on blanket rejections: */
    Micros outage_began_at;
    unsigned early_rejections; /* Of sends that began before it did. */
    unsigned sacrifices;       /* Good events that were sent during it, and became dead letters. */
} SimFeed;

struct SimRelay {
    bool is_dead, is_winding_down, reloads, is_fenced, is_beating;
    Micros skew; /* Of its clock, which only the core sees. */
    Micros frozen_until, alarm_at;
    int lease_row;
    Lease lease;
    Lanes usable;
    unsigned cancels;
    int64_t refreshes;
    SimFeed feeds[TRANSPORTS];
    GPtrArray *requests; /* Those not yet answered. */
};

static inline Micros relay_clock(const SimRelay *relay)
{
    return world.now + relay->skew;
}

void relay_step(SimRelay *relay);

/* ---- blame.c ---- */

/* A RouteObserver, whose owner is a SimFeed: checks that a good event becomes a dead letter only for a good reason. */
void blame_observe(void *feed, const Event *event, const Fate *fate);

/* ---- requests.c ---- */

void request_heartbeat(SimRelay *relay, Beat beat);
void request_read(SimFeed *feed, Read *read);
void request_settlement(SimFeed *feed, Settlement *settlement);
void request_sends(SimFeed *feed, const GPtrArray *events);
void request_free(void *request);
