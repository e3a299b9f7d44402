#include "core/failure.h"

Micros failure_backoff(const Policy *policy, uint32_t attempts, GRand *random)
{
    double ceiling = (double)policy->backoff_base * (double)(1ULL << MIN(attempts, 62));
    return (Micros)(g_rand_double(random) * MIN(ceiling, (double)policy->backoff_cap));
}

static void note_failure(Event *event, Gate *gate, Micros now)
{
    if (!event->first_failure_at)
        event->first_failure_at = gate->new_failure_at = now + gate->clock_offset;
}

/* With little traffic, an outage looks like a bad event: only a confirm of a later send tells them apart. */
static bool is_exhausted(const Event *event, Departure departure, const Gate *gate, Micros now)
{
    Micros tried_for = MAX(now - departure.at, now + gate->clock_offset - event->first_failure_at);
    return event->view.attempts >= gate->policy->max_attempts &&
           (event->answer->destination_alive || gate_was_alive_since(gate, event->first_failure_at) ||
            tried_for >= gate->policy->retry_for);
}

/* Once for each event. But a breaker starts closed, so one that last failed under an open breaker counts again after a
 * restart or reload, until the destination has shown life. */
static bool counts_toward_breaker(const Event *event, const Gate *gate, bool was_charged)
{
    return !event->failed_before || (!was_charged && !gate->has_seen_life);
}

static Fate judge_failed(Event *event, Departure departure, Gate *gate, bool was_charged, GRand *random, Micros now)
{
    if (event->answer->destination_alive)
        gate_on_alive(gate);
    else
        gate_on_failure(gate, now, counts_toward_breaker(event, gate, was_charged));
    event->failed_before = true;
    note_failure(event, gate, now);
    Micros delay = failure_backoff(gate->policy, event->view.attempts, random);
    if (gate->tripped)
        return (Fate){FATE_WAIT, "failed", delay};
    event->needs_token = true;
    event->view.attempts = MIN(event->view.attempts + 1, (uint32_t)INT32_MAX);
    return (Fate){is_exhausted(event, departure, gate, now) ? FATE_DEAD : FATE_WAIT, "failed", delay};
}

/* A gateway that answers 400 to everything must not turn the backlog into dead letters. An event that was spared for
 * that reason becomes one after all if it is rejected again once the destination has shown life. */
static Fate judge_rejected(Event *event, Departure departure, Gate *gate, GRand *random, Micros now)
{
    bool is_proven_bad = event->was_spared && gate_was_alive_since(gate, event->first_failure_at);
    if (event->answer->may_be_outage && !is_proven_bad) {
        gate_on_failure(gate, now, true);
        if (gate_on_rejected(gate, departure)) {
            event->first_failure_at = event->was_spared ? event->first_failure_at : 0;
            note_failure(event, gate, now);
            return (Fate){FATE_WAIT, "rejected", failure_backoff(gate->policy, 0, random)};
        }
    }
    event->view.attempts++;
    return (Fate){FATE_DEAD, "rejected", 0};
}

static Fate judge_unavailable(Event *event, Gate *gate, GRand *random, Micros now)
{
    if (event->answer->login_refused)
        gate_on_login_refused(gate, now, !event->put_back && !event->parked);
    else
        gate_on_failure(gate, now, true);
    /* While other events keep the breaker closed, nothing else would slow down one that always gets this verdict. */
    if (!gate->tripped && (event->put_back || event->parked))
        return (Fate){FATE_WAIT, "unavailable", failure_backoff(gate->policy, 0, random)};
    event->put_back = true;
    return (Fate){FATE_REQUEUE, "unavailable", 0};
}

static Fate judge_verdict(Event *event, Departure departure, Gate *gate, GRand *random, Micros now)
{
    bool was_charged = event->needs_token;
    event->needs_token = false;
    switch (event->verdict) {
    case OUTBOXD_REJECTED:
        return judge_rejected(event, departure, gate, random, now);
    case OUTBOXD_FAILED:
        return judge_failed(event, departure, gate, was_charged, random, now);
    case OUTBOXD_UNAVAILABLE:
        return judge_unavailable(event, gate, random, now);
    case OUTBOXD_THROTTLED:
        gate_on_throttled(gate, now, event->answer->retry_after);
        return (Fate){FATE_REQUEUE, "throttled", 0};
    case VERDICT_CANCELLED:
        /* Its request may still be running, so a lookup now could miss it. */
        return (Fate){FATE_REQUEUE, "cancelled", gate->policy->timeout};
    default:
        return (Fate){FATE_REQUEUE, "returned", 0};
    }
}

Fate failure_judge(Event *event, Departure departure, Gate *gate, GRand *random, Micros now)
{
    Fate fate = judge_verdict(event, departure, gate, random, now);
    /* A throttle's too: the gate's wait ends with this relay, and the event's request may outlast it. */
    fate.delay = MAX(fate.delay, event->answer->retry_after);
    /* Only the database can carry a doubt past a rewind or a restart. */
    if (fate.kind == FATE_REQUEUE && event->view.may_have_arrived && policy_tracks_doubt(gate->policy))
        fate.kind = FATE_WAIT;
    if (fate.kind == FATE_WAIT && event->view.may_have_arrived && gate->policy->on_unknown == UNKNOWN_DEAD_LETTER)
        return (Fate){FATE_DEAD, "unknown", 0};
    return fate;
}

static Fate turn_away(Event *event, Fate fate, const char *summary)
{
    event_set_answer(event, &(outboxd_result){.summary = summary});
    return fate;
}

Fate failure_screen(Event *event, const Policy *policy, Micros now)
{
    if (event->defect)
        return turn_away(event, (Fate){FATE_DEAD, "rejected", 0}, event->defect);
    if (event->view.may_have_arrived && policy->on_unknown == UNKNOWN_DEAD_LETTER)
        return turn_away(
            event, (Fate){FATE_DEAD, "unknown", 0},
            "it may have arrived before a crash or a restore; ask the destination, then replay or discard");
    if (event->not_before > now)
        return turn_away(event, (Fate){FATE_WAIT, "deferred", event->not_before - now},
                         event->view.may_have_arrived ? "an earlier relay's request for it may still be running"
                                                      : "it is not due yet");
    return (Fate){FATE_REQUEUE, NULL, 0};
}
