/* How one transport wants its events treated. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>

/* What to do with an event that may have arrived already. */
typedef enum {
    UNKNOWN_RESEND,
    UNKNOWN_LOOK_UP,
    UNKNOWN_DEAD_LETTER
} UnknownPolicy;

typedef struct {
    Micros timeout;
    uint32_t max_attempts;
    Micros retry_for;
    Micros backoff_base, backoff_cap;
    double budget_ratio, budget_rate, budget_burst;
    uint32_t breaker_threshold;
    Micros breaker_cooldown, breaker_cooldown_max;
    double rate_limit; /* Sends a second, by all relays together; 0 for none. */
    uint32_t max_in_flight;
    uint32_t key_depth;
    bool dead_letter_holds_key;
    UnknownPolicy on_unknown;
} Policy;

/* Whether "may have arrived" must survive a crash, which costs a record of the events in hand. */
static inline bool policy_tracks_doubt(const Policy *policy)
{
    return policy->on_unknown != UNKNOWN_RESEND;
}
