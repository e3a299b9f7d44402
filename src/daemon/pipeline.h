/* Everything that runs from one Setup, as a list of parts. A reload stops one pipeline and starts the next.
 * All of it is the loop's. */
#pragma once

#include "base/log.h"
#include "core/lanes.h"
#include "daemon/db_worker.h"
#include "daemon/meters.h"
#include "daemon/setup.h"

enum {
    RELAY_ID_BYTES = 37
};

/* What the relay's lease allows, and what operators have ordered. */
typedef struct {
    char relay_id[RELAY_ID_BYTES];
    Lanes lanes;
    Micros send_until;
    int64_t refreshes, retries; /* See outboxd.orders. */
    json_t *transports;         /* See Heartbeat. */
    Micros clock_offset;        /* See Lease. */
    int64_t version;            /* Changes with the four above. */
} Mandate;

/* Embed it as the first member. Each callback but `free` may be NULL. */
typedef struct Part Part;
typedef struct {
    /* Called before the loop sleeps: starts what is due. Returns when to be called again, at the latest. */
    Micros (*step)(Part *part, Micros now);
    /* Whether it has nothing left of the lanes that the mandate has lost. */
    bool (*has_handed_over)(const Part *part);
    /* For `run --drain`: whether it is worth asking the database if any work is left. */
    bool (*is_idle)(const Part *part);
    /* Gives up the sends that it is waiting for. */
    void (*cancel)(Part *part);
    /* Adds what `status` should know. */
    void (*report)(const Part *part, json_t *report, Micros now);
    /* Stops its threads. No step follows. */
    void (*stop)(Part *part);
    /* After every thread of the pipeline has stopped. */
    void (*free)(Part *part);
} PartType;

struct Part {
    const PartType *type;
};

typedef struct {
    uv_loop_t *loop;
    Setup *setup;
    const Mandate *mandate;
    Meters *meters;
    json_t *throttles; /* By transport, until when its destination asked it to wait. It outlives reloads. */
    bool draining;

    GPtrArray *parts;
    GPtrArray *feeds; /* Of Feed: every transport's. */
    DbWorker *chores; /* For housekeeping, in short steps. */
    unsigned threads;
    bool stopping;

    GError *fatal;        /* Ends the relay. */
    char *database_error; /* The last one, */
    Micros database_error_at;
    char *reload_error;
    bool suspects_tables;    /* They may have changed, so the relay is to look at them again. */
    char *table_error;       /* Why it could not map them when it last did. */
    json_t *sections;        /* By title, a digest of each section that all relays must agree on. */
    bool drained, left_over; /* The outcome of `run --drain`. */
} Pipeline;

/* Takes `setup`, which is resolved. */
Pipeline *pipeline_start(uv_loop_t *loop, Setup *setup, const Mandate *mandate, Meters *meters, json_t *throttles,
                         bool draining);
Micros pipeline_step(Pipeline *pipeline, Micros now);
bool pipeline_has_handed_over(const Pipeline *pipeline);
bool pipeline_is_idle(const Pipeline *pipeline);
bool pipeline_has_stopped_outbox(const Pipeline *pipeline);
void pipeline_cancel(Pipeline *pipeline);
void pipeline_report(const Pipeline *pipeline, json_t *report, Micros now);
/* Once it has handed over all lanes. Free it when `threads` is 0. */
void pipeline_stop(Pipeline *pipeline);
void pipeline_free(Pipeline *pipeline);

/* For parts. Count each thread in `threads`, and pass this as its `stopped` hook, or call it from there. */
void pipeline_on_thread_stopped(void *pipeline);
DbWorker *pipeline_start_db_worker(Pipeline *pipeline, const char *purpose);
/* Adds report["outboxes"][NAME]. `stopped_by` is NULL if the caller can read it. */
void pipeline_report_outbox(const Outbox *outbox, const char *stopped_by, json_t *report);
/* Logs a failure of the database, and ends the relay if waiting will not help. `fields` may be NULL. */
void pipeline_on_database_error(Pipeline *pipeline, const LogFields *fields, const GError *error);
