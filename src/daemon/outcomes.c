#include "daemon/outcomes.h"

#define RATE_PERIOD (2 * SECOND)

static LogFields describe(const Feed *feed, const Event *event, const Fate *fate)
{
    return (LogFields){.outbox = feed->source->outbox->name,
                       .transport = feed->transport->name,
                       .event_id = event->view.id,
                       .topic = event->view.topic,
                       .failure_class = fate ? fate->failure_class : NULL,
                       .correlation_id = event_header(&event->view, "correlation-id")};
}

static void note_failure(Feed *feed, const Event *event, const Fate *fate)
{
    Transport *transport = feed->transport;
    const char *summary = event->answer->summary;
    LogFields fields = describe(feed, event, fate);
    meter_count_failure(feed->meter, fate->failure_class, fate->kind == FATE_DEAD);
    if (fate->kind == FATE_DEAD)
        log_error(&fields, "dead letter: %s; see `outboxd dlq list`", summary);
    else if (!event->verdict || event->verdict == VERDICT_CANCELLED)
        log_debug(&fields, "not sent: %s", summary);
    else if (event->needs_token)
        log_warning(&fields, "attempt %u failed: %s", event->view.attempts, summary);
    else /* The destination's state, whichever event met it. */
        log_warning(&(LogFields){.transport = transport->name, .failure_class = fate->failure_class}, "%s; events wait",
                    summary);

    if (event->verdict && event->verdict != VERDICT_CANCELLED) {
        g_free(transport->last_error);
        transport->last_error = g_strdup(summary);
        transport->last_error_at = clock_now();
    }
}

void outcomes_observe(void *owner, const Event *event, const Fate *fate)
{
    Feed *feed = owner;
    if (fate) {
        if (event->verdict != OUTBOXD_RETURNED)
            note_failure(feed, event, fate);
        return;
    }
    Transport *transport = feed->transport;
    transport->delivered++;
    /* The gate has just noted the time, which spares a reading of the clock. */
    Micros now = transport->gate.last_confirm_at + transport->pipeline->meters->wall_offset;
    meter_count_delivery(feed->meter, now - CLAMP(event->view.created_at_us, 0, now));
    if (event->answer && log_enabled(OUTBOXD_LOG_DEBUG)) {
        LogFields fields = describe(feed, event, NULL);
        log_debug(&fields, "delivered: %s", event->answer->summary);
    }
}

void outcomes_note_breaker(Transport *transport)
{
    if (transport->gate.tripped == transport->was_tripped)
        return;
    transport->was_tripped = transport->gate.tripped;
    LogFields fields = {.transport = transport->name, .never_summarise = true};
    if (transport->gate.tripped)
        log_warning(&fields, "breaker open: %s; events wait, and probes go out", transport->last_error);
    else
        log_info(&fields, "breaker closed; delivery resumes");
}

void outcomes_measure_rate(Transport *transport, Micros now)
{
    if (now < transport->rate_since + RATE_PERIOD)
        return;
    uint64_t tenths =
        (transport->delivered - transport->delivered_before) * 10 * SECOND / (now - transport->rate_since);
    transport->rate = (double)tenths / 10;
    transport->rate_since = now;
    transport->delivered_before = transport->delivered;
}

static double seconds(Micros time)
{
    return (double)MAX(time, 0) / SECOND;
}

void outcomes_report(const Transport *transport, json_t *report, Micros now)
{
    const Gate *gate = &transport->gate;
    json_t *own = json_pack("{ss ss ss sI sI sI sf sf sf}",                                          //
                            "plugin", transport->binding->plugin.name,                               //
                            "topics", section_text(transport->binding->section, "topics"),           //
                            "breaker", breaker_state_name(gate_breaker(gate, now)),                  //
                            "delivered", (json_int_t)transport->delivered,                           //
                            "in_flight", (json_int_t)gate->in_flight,                                //
                            "last_confirm_us", (json_int_t)gate->alive_at,                           //
                            "retry_tokens", gate->retry_tokens,                                      //
                            "next_probe_seconds", gate->tripped ? seconds(gate->probe_at - now) : 0, //
                            "throttled_seconds", seconds(gate->throttled_until - now));
    json_object_update_new(own, json_pack("{si sf sb}", "breaker_state", (int)gate_breaker(gate, now),
                                          "delivered_per_second", transport->rate, "looks_up",
                                          gate->policy->on_unknown == UNKNOWN_LOOK_UP));
    if (transport->last_error) {
        json_object_set_new(own, "last_error", json_string(transport->last_error));
        json_object_set_new(own, "last_error_seconds_ago", json_real(seconds(now - transport->last_error_at)));
    }
    json_object_set_new(json_object_get(report, "transports"), transport->name, own);
}
