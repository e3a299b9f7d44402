/* Shared by relay.c, which stands in for src/daemon, and requests.c, which stands in for its threads. */
#pragma once

#include "world.h"

typedef struct {
    SimRelay *relay;
    int transport;
    Gate gate;
    Route *route;
} SimFeed;

struct SimRelay {
    bool is_dead, is_winding_down, reloads, is_fenced, is_beating;
    Micros frozen_until, alarm_at;
    int lease_row;
    Lease lease;
    Lanes usable;
    unsigned cancels;
    int64_t refreshes;
    SimFeed feeds[TRANSPORTS];
    GPtrArray *requests; /* Those not yet answered. */
};

void relay_step(SimRelay *relay);

void request_heartbeat(SimRelay *relay, Beat beat);
void request_read(SimFeed *feed, Read *read);
void request_settlement(SimFeed *feed, Settlement *settlement);
void request_sends(SimFeed *feed, const GPtrArray *events);
void request_free(void *request);
