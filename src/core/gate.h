/* Whether a transport may send now, and how much: breaker, throttle, pause, rate limit and retry budget in one.
 *
 * After an outage or a throttle, one probe goes out. Each confirm then allows one more send in flight, so the flow
 * doubles every round trip until it is back at max_in_flight.
 *
 * The gate also knows when the destination last showed life, which tells a bad event from an outage. A confirm proves
 * life as of the moment when its send began: a slow one may end well after the outage has started. Such moments are
 * stored and shared between relays, so they go by the database's clock. */
#pragma once

#include "core/policy.h"

typedef enum {
    BREAKER_CLOSED,
    BREAKER_OPEN,
    BREAKER_HALF_OPEN
} BreakerState;

/* When a send began, by the relay's own clock, and its place among the transport's sends. */
typedef struct {
    Micros at;
    uint64_t number;
} Departure;

typedef struct {
    const Policy *policy;
    bool paused;
    double rate_share;   /* This relay's part of the rate limit. */
    Micros clock_offset; /* The database's clock less the relay's. */
    uint64_t departures;
    uint32_t in_flight;
    uint32_t ramp; /* The most that may be in flight now. */

    bool tripped;
    bool has_seen_life;
    uint32_t failures;      /* Since the last confirm. */
    uint32_t probes;        /* Since the breaker last opened. */
    uint64_t tripped_after; /* The last departure before that. */
    Micros cooldown, login_wait, probe_at;
    uint32_t refused_events; /* Whose first try met a refused login, since the breaker last closed. */
    Micros untried_probe_at; /* See gate_offer_untried; 0 for none. */
    Micros throttled_until;
    Micros last_confirm_at;

    /* By the database's clock, and 0 for never: */
    Micros alive_at;       /* The latest start of a send that any relay had confirmed. */
    Micros new_failure_at; /* When an event last failed for the first time, unless a confirm has come since. */

    uint32_t rejections;      /* In a row, of the kind that may be an outage. */
    uint64_t first_rejection; /* The earliest departure among them. */

    double send_tokens, retry_tokens;
    Micros refilled_at;
} Gate;

void gate_init(Gate *gate, const Policy *policy, Micros now);

/* How many more events may be sent now. */
uint32_t gate_allowance(Gate *gate, Micros now);
/* Probes are free: the breaker paces them. */
bool gate_has_retry_token(const Gate *gate);
/* When time alone will let a first send, or a retry, through. NEVER if that takes a verdict or an operator. */
Micros gate_opens_at(const Gate *gate, Micros now, bool for_retry);

Departure gate_on_sent(Gate *gate, uint32_t count, bool is_retry, Micros now);
void gate_on_answered(Gate *gate);
void gate_on_confirmed(Gate *gate, Departure departure, Micros now);
/* The destination works, though it did not take the event. */
void gate_on_alive(Gate *gate);
/* `counts`: toward the breaker's threshold. */
void gate_on_failure(Gate *gate, Micros now, bool counts);
void gate_on_login_refused(Gate *gate, Micros now, bool was_untried);
/* An untried event is waiting. A refusal that only one event has met may be that event's own, so it need not wait long.
 */
void gate_offer_untried(Gate *gate);
/* For a rejection that may be an outage. Returns whether enough have come in a row to take it for one. */
bool gate_on_rejected(Gate *gate, Departure departure);
/* An earlier relay took the rejections for an outage. That stands until the destination shows life. */
void gate_resume_rejections(Gate *gate);
void gate_on_throttled(Gate *gate, Micros now, Micros retry_after);
void gate_end_waits(Gate *gate);

/* Takes the `alive_at` that relays share through the database. */
void gate_learn_of_life(Gate *gate, Micros alive_at, Micros now);
/* Whether the destination has shown life since this time of the database's, and no new trouble since. */
bool gate_was_alive_since(const Gate *gate, Micros time);

bool gate_is_recovering(const Gate *gate);
BreakerState gate_breaker(const Gate *gate, Micros now);
const char *breaker_state_name(BreakerState state);
