#include "daemon/meters.h"

const Micros latency_bounds[] = {MILLISECOND,
                                 2500,
                                 5 * MILLISECOND,
                                 10 * MILLISECOND,
                                 25 * MILLISECOND,
                                 50 * MILLISECOND,
                                 100 * MILLISECOND,
                                 250 * MILLISECOND,
                                 500 * MILLISECOND,
                                 SECOND,
                                 2500 * MILLISECOND,
                                 10 * SECOND,
                                 30 * SECOND,
                                 60 * SECOND,
                                 300 * SECOND,
                                 3600 * SECOND,
                                 NEVER};
const char *const failure_classes[] = {"failed", "rejected", "unavailable", "throttled", "unknown"};

static void route_meter_free(void *data)
{
    RouteMeter *meter = data;
    g_free(meter->outbox);
    g_free(meter->transport);
    g_free(meter);
}

void meters_init(Meters *meters)
{
    *meters = (Meters){.routes = g_ptr_array_new_with_free_func(route_meter_free)};
}

void meters_fini(Meters *meters)
{
    g_ptr_array_unref(meters->routes);
    json_decref(meters->status);
}

RouteMeter *meters_route(Meters *meters, const char *outbox, const char *transport)
{
    for (unsigned i = 0; i < meters->routes->len; i++) {
        RouteMeter *meter = meters->routes->pdata[i];
        if (g_str_equal(meter->outbox, outbox) && g_str_equal(meter->transport, transport))
            return meter;
    }
    RouteMeter *meter = g_new(RouteMeter, 1);
    *meter = (RouteMeter){.outbox = g_strdup(outbox), .transport = g_strdup(transport)};
    g_ptr_array_add(meters->routes, meter);
    return meter;
}

void meter_count_failure(RouteMeter *meter, const char *failure_class, bool is_dead)
{
    for (size_t i = 0; i < FAILURE_CLASSES; i++)
        meter->failures[i] += g_str_equal(failure_classes[i], failure_class);
    meter->dead_lettered += is_dead;
}
