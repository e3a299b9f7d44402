/* A relay's place among the others: it drives the lease (core/lease.h) over a connection of its own, and keeps the
 * Mandate that the pipeline works by. It outlives reloads. */
#pragma once

#include "core/lease.h"
#include "daemon/pipeline.h"
#include "store/heartbeat.h"

typedef struct {
    Mandate mandate;
    Lease lease;
    char *name;
    DbWorker *worker;
    DbJob beat_job, leave_job;
    Heartbeat heartbeat;
    Pipeline *pipeline; /* As the heartbeat that is out began. */
    bool fenced, leaves_settled, has_left;
    Lanes announced;
} Membership;

void membership_init(Membership *membership);
/* (Re)connects by this configuration. Only while no heartbeat is out. */
void membership_configure(Membership *membership, uv_loop_t *loop, Config *config);
/* Stops its thread; the loop must run on until that has ended. */
void membership_stop(Membership *membership);
void membership_fini(Membership *membership);

/* Before the pipeline's step. Unless `working`, the mandate has no lanes. */
void membership_update_mandate(Membership *membership, Pipeline *pipeline, bool working, Micros now);
/* After it: sends a heartbeat if one is due. Returns when to be called again. */
Micros membership_step(Membership *membership, Pipeline *pipeline, bool wants_lanes, Micros now);
/* Ends the lease, and sets `has_left` even if that fails. */
void membership_leave(Membership *membership, bool settled);
