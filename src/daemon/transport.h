/* Drives one transport: its gate, its plugin, and a route from each outbox, with a connection to read and one to
 * settle. A transport that is slow or stuck shares no thread, connection or memory with another. */
#pragma once

#include "daemon/pipeline.h"
#include "host/sender.h"
#include "store/source.h"

typedef struct Transport Transport;

/* A route, with its I/O. */
typedef struct {
    Transport *transport;
    Route *route;
    Source *source;
    RouteMeter *meter;
    DbJob read_job, settle_job;
    Read *read;
    TableWatch watch;      /* Lent to the thread with the read. */
    int64_t known_columns; /* As of the read before. */
    char *stopped_by;      /* What is wrong with the table, while that keeps it from reading. */
    Settlement *settlement;
    char reader_id[RELAY_ID_BYTES], settler_id[RELAY_ID_BYTES]; /* The relay's, as each job began. */
} Feed;

struct Transport {
    Part part;
    Pipeline *pipeline;
    const Binding *binding;
    const char *name;
    Gate gate;
    GRand *random;
    Sender *sender;
    DbWorker *reader, *settler;
    GPtrArray *feeds;
    unsigned next_feed;

    int64_t mandate_version, refreshes, retries; /* As last obeyed. */
    bool was_tripped;
    uint64_t delivered, delivered_before; /* The latter as of `rate_since`. */
    Micros rate_since;
    double rate; /* Deliveries a second, up to `rate_since`. */
    char *last_error;
    Micros last_error_at;
};

/* Also adds its feeds to the pipeline's. */
Part *transport_start(Pipeline *pipeline, const Binding *binding);
