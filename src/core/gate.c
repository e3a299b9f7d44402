#include "core/gate.h"

#include <glib.h>

/* Sends are spaced evenly. Timers are not exact, so this much unused allowance is kept. */
#define RATE_SLACK_SECONDS 0.005
/* Each relay knows the database's clock only so well; see core/lease.c. */
#define CLOCK_MARGIN SECOND

/* With the default cooldowns, a refused login is tried again after 5, 20, 80 and 320 seconds, then every ten minutes.
 */
enum {
    FIRST_LOGIN_WAIT = 5,
    LOGIN_WAIT_GROWTH = 4,
    LONGEST_LOGIN_WAIT = 20
};

void gate_init(Gate *gate, const Policy *policy, Micros now)
{
    *gate = (Gate){.policy = policy,
                   .rate_share = 1,
                   .ramp = policy->max_in_flight,
                   .send_tokens = 1,
                   .retry_tokens = policy->budget_burst,
                   .refilled_at = now};
}

static double send_rate(const Gate *gate)
{
    return gate->policy->rate_limit * gate->rate_share;
}

static void earn_retry_tokens(Gate *gate, double tokens)
{
    gate->retry_tokens = MIN(gate->retry_tokens + tokens, gate->policy->budget_burst);
}

static void refill(Gate *gate, Micros now)
{
    double seconds = (double)(now - gate->refilled_at) / SECOND;
    gate->refilled_at = now;
    earn_retry_tokens(gate, seconds * gate->policy->budget_rate);
    gate->send_tokens = MIN(gate->send_tokens + seconds * send_rate(gate), 1 + RATE_SLACK_SECONDS * send_rate(gate));
}

static Micros waits_until(const Gate *gate)
{
    return MAX(gate->throttled_until, gate->tripped ? gate->probe_at : 0);
}

uint32_t gate_allowance(Gate *gate, Micros now)
{
    refill(gate, now);
    if (gate->paused || now < waits_until(gate) || gate->in_flight >= gate->ramp)
        return 0;
    uint32_t room = gate->ramp - gate->in_flight;
    return gate->policy->rate_limit > 0 ? (uint32_t)MIN(room, gate->send_tokens) : room;
}

bool gate_has_retry_token(const Gate *gate)
{
    return gate->tripped || gate->retry_tokens >= 1;
}

static Micros one_token_at(const Gate *gate, double tokens, double rate)
{
    if (tokens >= 1)
        return 0;
    return rate > 0 ? gate->refilled_at + 1 + (Micros)(MIN((1 - tokens) / rate, 3600) * SECOND) : NEVER;
}

Micros gate_opens_at(const Gate *gate, Micros now, bool for_retry)
{
    if (gate->paused || gate->in_flight >= gate->ramp)
        return NEVER;
    Micros at = MAX(now, waits_until(gate));
    if (gate->policy->rate_limit > 0)
        at = MAX(at, one_token_at(gate, gate->send_tokens, send_rate(gate)));
    if (for_retry && !gate->tripped)
        at = MAX(at, one_token_at(gate, gate->retry_tokens, gate->policy->budget_rate));
    return at;
}

Departure gate_on_sent(Gate *gate, uint32_t count, bool is_retry, Micros now)
{
    gate->in_flight += count;
    if (gate->policy->rate_limit > 0)
        gate->send_tokens -= count;
    if (gate->tripped)
        gate->probes++;
    else if (is_retry)
        gate->retry_tokens--;
    return (Departure){now, ++gate->departures};
}

void gate_on_answered(Gate *gate)
{
    gate->in_flight--;
}

void gate_on_alive(Gate *gate)
{
    gate->tripped = false;
    gate->has_seen_life = true;
    gate->failures = gate->refused_events = 0;
    gate->cooldown = gate->login_wait = gate->untried_probe_at = 0;
    if (gate->ramp < gate->policy->max_in_flight)
        gate->ramp++;
}

void gate_on_confirmed(Gate *gate, Departure departure, Micros now)
{
    /* A send from before the breaker opened is only a reason to probe at once. */
    if (gate->tripped && departure.number <= gate->tripped_after)
        gate->probe_at = gate->probes ? gate->probe_at : now;
    else
        gate_on_alive(gate);
    if (departure.number > gate->first_rejection)
        gate->rejections = 0;
    gate->alive_at = MAX(gate->alive_at, departure.at + gate->clock_offset);
    gate->new_failure_at = 0;
    gate->last_confirm_at = now;
    earn_retry_tokens(gate, gate->policy->budget_ratio);
}

static Micros next_cooldown(Gate *gate)
{
    gate->cooldown = MIN(MAX(gate->cooldown * 2, gate->policy->breaker_cooldown), gate->policy->breaker_cooldown_max);
    return gate->cooldown;
}

static void trip(Gate *gate)
{
    gate->tripped = true;
    gate->tripped_after = gate->departures;
    gate->ramp = 1;
    gate->probes = 0;
}

/* Sends from before the breaker opened say nothing new; a probe does. */
static bool is_probing(const Gate *gate, Micros now)
{
    return gate->probes > 0 && now >= gate->probe_at;
}

void gate_on_failure(Gate *gate, Micros now, bool counts)
{
    if (gate->tripped) {
        if (is_probing(gate, now))
            gate->probe_at = now + next_cooldown(gate);
    } else if (counts && ++gate->failures >= gate->policy->breaker_threshold) {
        trip(gate);
        gate->probe_at = now + next_cooldown(gate);
    }
}

static Micros times(Micros time, int factor)
{
    return MIN(time, NEVER / 4 / factor) * factor;
}

void gate_on_login_refused(Gate *gate, Micros now, bool was_untried)
{
    gate->refused_events += was_untried;
    gate->untried_probe_at = gate->refused_events > 1 ? 0 : now + gate->policy->breaker_cooldown_max;
    if (!gate->tripped)
        trip(gate);
    else if (!is_probing(gate, now))
        return;
    Micros wait =
        MAX(times(gate->login_wait, LOGIN_WAIT_GROWTH), times(gate->policy->breaker_cooldown, FIRST_LOGIN_WAIT));
    gate->login_wait = MIN(wait, times(gate->policy->breaker_cooldown_max, LONGEST_LOGIN_WAIT));
    gate->probe_at = now + gate->login_wait;
}

void gate_offer_untried(Gate *gate)
{
    if (gate->untried_probe_at)
        gate->probe_at = MIN(gate->probe_at, gate->untried_probe_at);
    gate->untried_probe_at = 0;
}

bool gate_on_rejected(Gate *gate, Departure departure)
{
    gate->first_rejection = gate->rejections ? MIN(gate->first_rejection, departure.number) : departure.number;
    gate->rejections += gate->rejections < gate->policy->breaker_threshold;
    return gate->rejections >= gate->policy->breaker_threshold;
}

void gate_resume_rejections(Gate *gate)
{
    if (!gate->has_seen_life)
        gate->rejections = gate->policy->breaker_threshold;
}

void gate_on_throttled(Gate *gate, Micros now, Micros retry_after)
{
    if (retry_after == 0 && now >= gate->throttled_until)
        retry_after = next_cooldown(gate);
    gate->throttled_until = MAX(gate->throttled_until, now + retry_after);
    gate->ramp = 1;
}

void gate_end_waits(Gate *gate)
{
    gate->probe_at = gate->throttled_until = gate->cooldown = gate->login_wait = 0;
    gate->retry_tokens = gate->policy->budget_burst;
}

void gate_learn_of_life(Gate *gate, Micros alive_at, Micros now)
{
    /* One that lies ahead is from before the database's clock was set back. */
    if (alive_at - CLOCK_MARGIN <= now + gate->clock_offset)
        gate->alive_at = MAX(gate->alive_at, alive_at - CLOCK_MARGIN);
}

bool gate_was_alive_since(const Gate *gate, Micros time)
{
    return gate->alive_at >= MAX(time, gate->new_failure_at);
}

bool gate_is_recovering(const Gate *gate)
{
    return gate->tripped || gate->ramp < gate->policy->max_in_flight;
}

BreakerState gate_breaker(const Gate *gate, Micros now)
{
    if (!gate->tripped)
        return BREAKER_CLOSED;
    return now < gate->probe_at || gate->in_flight == 0 ? BREAKER_OPEN : BREAKER_HALF_OPEN;
}

const char *breaker_state_name(BreakerState state)
{
    return (const char *[]){"closed", "open", "half-open"}[state];
}
