#include "daemon/transport.h"

#include "daemon/outcomes.h"
#include "host/format.h"

/* Enough to keep reading, sending and settling busy at once across a slow network. */
enum {
    MOST_EVENTS_IN_HAND = 16384
};

static LogFields fields_of(const Feed *feed)
{
    return (LogFields){.outbox = feed->source->outbox->name, .transport = feed->transport->name};
}

static void note_error(Feed *feed, const GError *error)
{
    LogFields fields = fields_of(feed);
    pipeline_on_database_error(feed->transport->pipeline, &fields, error);
}

static bool run_read(void *owner, Db *db, GError **error)
{
    Feed *feed = owner;
    if (!source_read(db, feed->source, feed->reader_id, feed->read, &feed->watch, error))
        return false;
    format_apply(feed->transport->binding, feed->source->outbox->forms, feed->read->events);
    return true;
}

static void on_read(void *owner, const GError *error)
{
    Feed *feed = owner;
    Pipeline *pipeline = feed->transport->pipeline;
    if (error)
        note_error(feed, error);
    if (error_is(error, ERROR_TABLE) || (!error && feed->read->kind == READ_PENDING)) {
        g_free(feed->stopped_by);
        feed->stopped_by = error ? g_utf8_make_valid(error->message, -1) : NULL;
    }
    /* A new column may be one that the mapping would use. */
    pipeline->suspects_tables |= feed->watch.columns != feed->known_columns;
    feed->known_columns = feed->watch.columns;
    (error ? route_on_read_failed : route_on_read)(feed->route, g_steal_pointer(&feed->read), clock_now());
}

static bool run_settle(void *owner, Db *db, GError **error)
{
    Feed *feed = owner;
    return source_settle(db, feed->source, feed->settler_id, feed->settlement, error);
}

static void on_settled(void *owner, const GError *error)
{
    Feed *feed = owner;
    feed->settlement = NULL;
    if (error)
        note_error(feed, error);
    bool is_hopeless = error_is(error, ERROR_FENCED) || error_is(error, ERROR_TABLE);
    SettleOutcome outcome = !error ? SETTLE_DONE : is_hopeless ? SETTLE_ABANDONED : SETTLE_FAILED;
    route_on_settled(feed->route, outcome, clock_now());
}

static void on_answered(void *owner, Event **events, size_t count)
{
    Micros now = clock_now();
    for (size_t i = 0; i < count; i++) {
        events_prefetch((void **)events, i, count);
        route_on_verdict(events[i], now);
    }
    outcomes_note_breaker(owner);
}

static void on_sender_stopped(void *owner)
{
    pipeline_on_thread_stopped(((Transport *)owner)->pipeline);
}

static void obey_orders(Transport *transport, const Mandate *mandate)
{
    Gate *gate = &transport->gate;
    const json_t *own = json_object_get(mandate->transports, transport->name);
    bool paused = json_is_true(json_object_get(own, "paused"));
    if (paused != gate->paused)
        log_info(&(LogFields){.transport = transport->name}, paused ? "paused; `outboxd resume` ends that" : "resumed");
    gate->paused = paused;
    gate->clock_offset = mandate->clock_offset;
    gate_learn_of_life(gate, member_count(own, "alive_us"), clock_now());
    if (mandate->retries != transport->retries)
        gate_end_waits(gate);
    for (unsigned i = 0; mandate->refreshes != transport->refreshes && i < transport->feeds->len; i++)
        route_refresh(((Feed *)transport->feeds->pdata[i])->route);
    transport->retries = mandate->retries;
    transport->refreshes = mandate->refreshes;
    transport->mandate_version = mandate->version;
}

static void step_feed(Feed *feed, Micros now, GPtrArray *sends)
{
    Transport *transport = feed->transport;
    const Mandate *mandate = transport->pipeline->mandate;
    route_set_lanes(feed->route, mandate->lanes);
    route_take_sends(feed->route, now, sends);
    if (!feed->settlement && (feed->settlement = route_next_settlement(feed->route, now))) {
        memcpy(feed->settler_id, mandate->relay_id, RELAY_ID_BYTES);
        db_worker_submit(transport->settler, &feed->settle_job);
    }
    if (!feed->read && (feed->read = route_next_read(feed->route, now))) {
        memcpy(feed->reader_id, mandate->relay_id, RELAY_ID_BYTES);
        db_worker_submit(transport->reader, &feed->read_job);
    }
}

static Micros step(Part *part, Micros now)
{
    Transport *transport = (Transport *)part;
    const Mandate *mandate = transport->pipeline->mandate;
    if (mandate->version != transport->mandate_version)
        obey_orders(transport, mandate);
    outcomes_measure_rate(transport, now);
    transport->gate.rate_share = (double)lanes_count(mandate->lanes) / LANE_COUNT;
    sender_allow_until(transport->sender, mandate->send_until);

    /* The outboxes take turns at being first through the gate. */
    const GPtrArray *feeds = transport->feeds;
    g_autoptr(GPtrArray) sends = g_ptr_array_new();
    for (unsigned i = 0; i < feeds->len; i++)
        step_feed(feeds->pdata[(transport->next_feed + i) % feeds->len], now, sends);
    if (sends->len) {
        transport->next_feed++;
        sender_send(transport->sender, g_steal_pointer(&sends));
    }
    Micros deadline = NEVER;
    for (unsigned i = 0; i < feeds->len; i++) {
        Micros due = route_deadline(((Feed *)feeds->pdata[i])->route, now);
        deadline = MIN(deadline, due);
    }
    return deadline;
}

static bool every_route(const Part *part, bool (*holds)(const Route *route))
{
    const GPtrArray *feeds = ((const Transport *)part)->feeds;
    for (unsigned i = 0; i < feeds->len; i++) {
        if (!holds(((Feed *)feeds->pdata[i])->route))
            return false;
    }
    return true;
}

static bool has_handed_over(const Part *part)
{
    return every_route(part, route_has_handed_over);
}

static bool route_is_idle(const Route *route)
{
    return route->window.count == 0 && !route_is_busy(route);
}

static bool is_idle(const Part *part)
{
    return every_route(part, route_is_idle);
}

static void cancel(Part *part)
{
    sender_cancel(((Transport *)part)->sender);
}

static void report(const Part *part, json_t *into, Micros now)
{
    const Transport *transport = (const Transport *)part;
    outcomes_report(transport, into, now);
    for (unsigned i = 0; i < transport->feeds->len; i++) {
        const Feed *feed = transport->feeds->pdata[i];
        pipeline_report_outbox(feed->source->outbox, feed->route->lanes ? feed->stopped_by : NULL, into);
    }
}

static void stop(Part *part)
{
    Transport *transport = (Transport *)part;
    json_object_set_new(transport->pipeline->throttles, transport->name, json_integer(transport->gate.throttled_until));
    sender_stop(transport->sender);
    db_worker_stop(transport->reader);
    db_worker_stop(transport->settler);
}

static void transport_free(Part *part)
{
    Transport *transport = (Transport *)part;
    g_ptr_array_unref(transport->feeds);
    g_rand_free(transport->random);
    g_free(transport->last_error);
    g_free(transport);
}

/* After a crash, all that was in hand is in doubt, so a transport that minds that reads only a little ahead. */
static uint32_t most_events_in_hand(const Policy *policy)
{
    uint64_t in_flight = policy->max_in_flight;
    uint64_t most = policy->on_unknown == UNKNOWN_DEAD_LETTER ? in_flight + in_flight / 2 + 1
                    : policy->on_unknown == UNKNOWN_LOOK_UP   ? MAX(8 * in_flight, 256)
                                                              : MAX(in_flight + in_flight / 2, MOST_EVENTS_IN_HAND);
    return MIN(most, INT32_MAX);
}

static Feed *feed_new(Transport *transport, Outbox *outbox)
{
    const Setup *setup = transport->pipeline->setup;
    const Binding *binding = transport->binding;
    RouteLimits limits = {
        .max_bytes =
            section_number(setup->config->daemon, "memory_limit") / setup->transports->len / setup->outboxes->len,
        .max_events = most_events_in_hand(&binding->policy),
        .poll_interval = section_number(setup->config->database, "poll_interval") * MILLISECOND,
        .rows_get_updated = outbox->section != NULL,
    };
    Feed *feed = g_new(Feed, 1);
    *feed = (Feed){.transport = transport,
                   .route = route_new(&transport->gate, transport->random, limits, outcomes_observe, feed),
                   .source = source_new(outbox, setup->config, binding->transport, &binding->policy),
                   .meter = meters_route(transport->pipeline->meters, outbox->name, transport->name),
                   .watch = {.columns = outbox->layout.columns},
                   .known_columns = outbox->layout.columns,
                   .read_job = {.run = run_read, .done = on_read, .owner = feed},
                   .settle_job = {.run = run_settle, .done = on_settled, .owner = feed}};
    return feed;
}

static void feed_free(void *data)
{
    Feed *feed = data;
    route_free(feed->route);
    source_free(feed->source);
    g_free(feed->stopped_by);
    g_free(feed);
}

Part *transport_start(Pipeline *pipeline, const Binding *binding)
{
    static const PartType type = {step, has_handed_over, is_idle, cancel, report, stop, transport_free};
    static const SenderHooks hooks = {on_answered, on_sender_stopped};
    Transport *transport = g_new(Transport, 1);
    *transport = (Transport){.part = {&type},
                             .pipeline = pipeline,
                             .binding = binding,
                             .name = binding->section->name,
                             .retries = pipeline->mandate->retries,
                             .random = g_rand_new(),
                             .sender = sender_start(pipeline->loop, binding, &hooks, transport),
                             .reader = pipeline_start_db_worker(pipeline, "read"),
                             .settler = pipeline_start_db_worker(pipeline, "settle"),
                             .feeds = g_ptr_array_new_with_free_func(feed_free)};
    pipeline->threads++;
    Micros now = clock_now(), throttled_until = member_count(pipeline->throttles, transport->name);
    gate_init(&transport->gate, &binding->policy, now);
    if (throttled_until > now)
        gate_on_throttled(&transport->gate, now, throttled_until - now);
    for (unsigned i = 0; i < pipeline->setup->outboxes->len; i++) {
        Feed *feed = feed_new(transport, pipeline->setup->outboxes->pdata[i]);
        g_ptr_array_add(transport->feeds, feed);
        g_ptr_array_add(pipeline->feeds, feed);
    }
    return &transport->part;
}
