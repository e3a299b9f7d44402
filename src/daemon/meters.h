/* The figures behind /metrics. They are the loop's, and outlive reloads. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

enum {
    LATENCY_BUCKETS = 17,
    FAILURE_CLASSES = 5
};

extern const Micros latency_bounds[LATENCY_BUCKETS]; /* The last is NEVER. */
extern const char *const failure_classes[FAILURE_CLASSES];

typedef struct {
    char *outbox, *transport;
    uint64_t delivered, dead_lettered, failures[FAILURE_CLASSES];
    uint64_t latencies[LATENCY_BUCKETS]; /* Not cumulative. */
    double latency_sum;
} RouteMeter;

typedef struct {
    GPtrArray *routes;  /* Of RouteMeter. */
    Micros wall_offset; /* The wall clock less clock_now(), about a second ago. */
    /* The database's figures, which the census reads when a scrape wants them: */
    bool status_wanted;
    json_t *status; /* NULL if the last reading failed. */
    Micros status_good_until;
} Meters;

void meters_init(Meters *meters);
void meters_fini(Meters *meters);
/* The same one for the same names, for as long as `meters`. */
RouteMeter *meters_route(Meters *meters, const char *outbox, const char *transport);
void meter_count_failure(RouteMeter *meter, const char *failure_class, bool is_dead);

static inline void meter_count_delivery(RouteMeter *meter, Micros latency)
{
    unsigned bucket = 0;
    while (latency > latency_bounds[bucket])
        bucket++;
    meter->delivered++;
    meter->latencies[bucket]++;
    meter->latency_sum += (double)latency;
}
