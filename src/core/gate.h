/* Whether a transport may send now, and how much: breaker, throttle, pause, rate limit and retry budget in one.
 *
 * After an outage or a throttle, one probe goes out. Each confirm then allows one more send in flight, so the flow
 * doubles every round trip until it is back at max_in_flight. */
#pragma once

#include "core/policy.h"

typedef enum {
    BREAKER_CLOSED,
    BREAKER_OPEN,
    BREAKER_HALF_OPEN
} BreakerState;

typedef struct {
    const Policy *policy;
    bool paused;
    double rate_share; /* This relay's part of the rate limit. */
    uint32_t in_flight;
    uint32_t ramp; /* The most that may be in flight now. */

    bool tripped;
    bool has_seen_life;
    uint32_t failures; /* Since the last confirm. */
    uint32_t probes;   /* Since the breaker last opened. */
    Micros cooldown, probe_at;
    Micros throttled_until;
    Micros last_confirm_at; /* By any relay; 0 if none is known. */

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

void gate_on_sent(Gate *gate, uint32_t count, bool is_retry);
void gate_on_answered(Gate *gate);
void gate_on_confirmed(Gate *gate, Micros now);
/* The destination works, though it did not take the event. */
void gate_on_alive(Gate *gate);
/* `counts`: toward the breaker's threshold. */
void gate_on_failure(Gate *gate, Micros now, bool counts);
void gate_on_throttled(Gate *gate, Micros now, Micros retry_after);
void gate_end_waits(Gate *gate);

bool gate_is_recovering(const Gate *gate);
BreakerState gate_breaker(const Gate *gate, Micros now);
const char *breaker_state_name(BreakerState state);
