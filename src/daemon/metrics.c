#include "daemon/metrics.h"

/* Where a metric's samples lie: a member of the status itself, of each element of one of its objects, of each
 * outbox's transports, or of this relay's report. */
typedef enum {
    OF_STATUS,
    OF_EACH,
    OF_EACH_ROUTE,
    OF_RELAY,
    OF_EACH_IN_RELAY
} Scope;

typedef struct {
    const char *name; /* After "outboxd_". It is a counter if it ends in _total. */
    Scope scope;
    const char *member, *help;
    const char *collection, *label; /* For OF_EACH and OF_EACH_IN_RELAY. */
} Metric;

/* clang-format off */
#define CAPTURES "captures", "outbox"
#define TRANSPORTS "transports", "transport"
#define INBOXES "inboxes", "inbox"
static const Metric metrics[] = {
    {"pending_events", OF_EACH_ROUTE, "pending", "Events waiting to be delivered.", NULL, NULL},
    {"retrying_events", OF_EACH_ROUTE, "retrying", "Pending events that failed and wait for a retry.", NULL, NULL},
    {"held_events", OF_EACH_ROUTE, "held", "Events behind a dead letter of their key.", NULL, NULL},
    {"dead_letters", OF_EACH_ROUTE, "dead_letters", "Events that wait for a person.", NULL, NULL},
    {"unsettled_events", OF_EACH_ROUTE, "unsettled", "Delivered events whose rows stay pending.", NULL, NULL},
    {"oldest_pending_seconds", OF_EACH_ROUTE, "oldest_pending_seconds", "Age of the oldest pending event.", NULL, NULL},
    {"unrouted_events", OF_EACH, "unrouted", "Events whose topic no transport takes.", "outboxes", "outbox"},
    {"paused", OF_EACH, "paused", "1 if an operator paused the transport.", TRANSPORTS},
    {"counts_estimated", OF_STATUS, "estimated", "1 if the backlog is too large to count exactly.", NULL, NULL},
    {"relays", OF_STATUS, "relays", "Relays with a live lease.", NULL, NULL},
    {"reload_failed", OF_RELAY, "reload_error", "1 if this relay refused its last reload.", NULL, NULL},
    {"breaker_state", OF_EACH_IN_RELAY, "breaker_state", "0 closed, 1 open, 2 half-open.", TRANSPORTS},
    {"retry_budget_tokens", OF_EACH_IN_RELAY, "retry_tokens", "Retries that may be made at once.", TRANSPORTS},
    {"in_flight_events", OF_EACH_IN_RELAY, "in_flight", "Events sent and not yet answered.", TRANSPORTS},
    {"outbox_stopped", OF_EACH_IN_RELAY, "stopped", "1 if a change to its table has stopped it.", "outboxes", "outbox"},
    {"capture_streaming", OF_EACH, "streaming", "1 if a relay reads the replication slot.", CAPTURES},
    {"capture_stopped", OF_EACH, "stopped", "1 if a gap or another fault stops the capture.", CAPTURES},
    {"capture_lag_bytes", OF_EACH, "lag_bytes", "WAL that is not yet captured.", CAPTURES},
    {"capture_retained_bytes", OF_EACH, "retained_bytes", "WAL that the slot keeps on disk.", CAPTURES},
    {"inbox_pending_messages", OF_EACH, "pending", "Messages neither processed nor quarantined.", INBOXES},
    {"inbox_oldest_pending_seconds", OF_EACH, "oldest_pending_seconds", "Age of the oldest pending message.", INBOXES},
    {"inbox_quarantined_messages", OF_EACH, "quarantined", "Messages that wait for a person.", INBOXES},
    {"inbox_received_total", OF_EACH, "received", "Messages stored, by all daemons.", INBOXES},
    {"inbox_duplicates_total", OF_EACH, "duplicates", "Messages dropped as copies, by all daemons.", INBOXES},
    {"inbox_refused_total", OF_EACH, "refused", "Requests turned away, by all daemons.", INBOXES},
    {"inbox_lag_messages", OF_EACH, "lag", "Messages still at the broker.", INBOXES},
    {"inbox_receivers", OF_EACH, "receivers", "Daemons that run the inbox.", INBOXES},
};
/* clang-format on */

typedef struct {
    const char *name, *value;
} Label;

/* The list ends with the first that has no value. */
#define LABELS(...) ((const Label[]){__VA_ARGS__, {0}})

static void append_heading(GString *out, const char *name, const char *type, const char *help)
{
    g_string_append_printf(out, "# HELP outboxd_%s %s\n# TYPE outboxd_%s %s\n", name, help, name, type);
}

static void append_sample(GString *out, const char *name, const Label *labels, double value)
{
    g_string_append_printf(out, "outboxd_%s", name);
    for (const Label *label = labels; label && label->value; label++) {
        g_string_append_printf(out, "%c%s=\"", label == labels ? '{' : ',', label->name);
        for (const char *c = label->value; *c; c++) {
            if (strchr("\"\\\n", *c))
                g_string_append_c(out, '\\');
            g_string_append_c(out, (char)(*c == '\n' ? 'n' : *c));
        }
        g_string_append(out, label[1].value ? "\"" : "\"}");
    }
    g_string_append_printf(out, " %.15g\n", value);
}

/* A list counts as its length, text as 1, and null as no sample. */
static void append_member(GString *out, const Metric *metric, const Label *labels, const json_t *object)
{
    const json_t *value = json_object_get(object, metric->member);
    if (object && !json_is_null(value))
        append_sample(out, metric->name, labels,
                      json_is_number(value)  ? json_number_value(value)
                      : json_is_array(value) ? (double)json_array_size(value)
                                             : json_is_true(value) || json_is_string(value));
}

static void append_each(GString *out, const Metric *metric, json_t *collection, const char *label)
{
    const char *name;
    json_t *element;
    json_object_foreach (collection, name, element)
        append_member(out, metric, LABELS({label, name}), element);
}

static void append_routes(GString *out, const Metric *metric, json_t *outboxes)
{
    const char *outbox_name, *transport_name;
    json_t *outbox, *route;
    json_object_foreach (outboxes, outbox_name, outbox) {
        json_object_foreach (json_object_get(outbox, "transports"), transport_name, route)
            append_member(out, metric, LABELS({"outbox", outbox_name}, {"transport", transport_name}), route);
        const json_t *strays = json_object_get(outbox, "without_transport");
        if (member_number(strays, metric->member) > 0)
            append_member(out, metric, LABELS({"outbox", outbox_name}), strays);
    }
}

static void append_metric(GString *out, const Metric *metric, json_t *report, json_t *status)
{
    append_heading(out, metric->name, g_str_has_suffix(metric->name, "_total") ? "counter" : "gauge", metric->help);
    switch (metric->scope) {
    case OF_STATUS:
    case OF_RELAY:
        append_member(out, metric, NULL, metric->scope == OF_STATUS ? status : report);
        break;
    case OF_EACH:
        append_each(out, metric, json_object_get(status, metric->collection), metric->label);
        break;
    case OF_EACH_ROUTE:
        append_routes(out, metric, json_object_get(status, "outboxes"));
        break;
    case OF_EACH_IN_RELAY:
        append_each(out, metric, json_object_get(report, metric->collection), metric->label);
        break;
    }
}

static void append_route_sample(GString *out, const char *name, const RouteMeter *meter, Label more, double value)
{
    append_sample(out, name, LABELS({"outbox", meter->outbox}, {"transport", meter->transport}, more), value);
}

static void append_latencies(GString *out, const RouteMeter *meter)
{
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (latency_bounds[i] != NEVER)
            g_snprintf(bound, sizeof bound, "%g", (double)latency_bounds[i] / SECOND);
        count += meter->latencies[i];
        append_route_sample(out, "delivery_latency_seconds_bucket", meter, (Label){"le", bound}, (double)count);
    }
    append_route_sample(out, "delivery_latency_seconds_sum", meter, (Label){0}, meter->latency_sum / SECOND);
    append_route_sample(out, "delivery_latency_seconds_count", meter, (Label){0}, (double)count);
}

static void append_meters(GString *out, RouteMeter *const *routes, unsigned count)
{
    append_heading(out, "delivered_total", "counter", "Events that the destination confirmed to this relay.");
    for (unsigned i = 0; i < count; i++)
        append_route_sample(out, "delivered_total", routes[i], (Label){0}, (double)routes[i]->delivered);
    append_heading(out, "failures_total", "counter", "Sends of this relay that were not confirmed.");
    for (unsigned i = 0; i < count; i++) {
        for (size_t j = 0; j < FAILURE_CLASSES; j++)
            append_route_sample(out, "failures_total", routes[i], (Label){"class", failure_classes[j]},
                                (double)routes[i]->failures[j]);
    }
    append_heading(out, "dead_lettered_total", "counter", "Events that this relay made dead letters.");
    for (unsigned i = 0; i < count; i++)
        append_route_sample(out, "dead_lettered_total", routes[i], (Label){0}, (double)routes[i]->dead_lettered);
    append_heading(out, "delivery_latency_seconds", "histogram", "From an event's creation to its confirm.");
    for (unsigned i = 0; i < count; i++)
        append_latencies(out, routes[i]);
}

GString *metrics_render(const Meters *meters, json_t *report, json_t *status)
{
    GString *out = g_string_new(NULL);
    append_heading(out, "build_info", "gauge", "The version of this relay.");
    append_sample(out, "build_info", LABELS({"version", PACKAGE_VERSION}), 1);
    append_heading(out, "database_up", "gauge", "0 if the database did not give its figures, which are then left out.");
    append_sample(out, "database_up", NULL, status != NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(metrics); i++)
        append_metric(out, &metrics[i], report, status);
    append_meters(out, (RouteMeter *const *)meters->routes->pdata, meters->routes->len);
    return out;
}
