#include "core/gate.h"

#include <glib.h>

/* Sends are spaced evenly. Timers are not exact, so this much unused allowance is kept. */
#define RATE_SLACK_SECONDS 0.005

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

void gate_on_sent(Gate *gate, uint32_t count, bool is_retry)
{
    gate->in_flight += count;
    if (gate->policy->rate_limit > 0)
        gate->send_tokens -= count;
    if (gate->tripped)
        gate->probes++;
    else if (is_retry)
        gate->retry_tokens--;
}

void gate_on_answered(Gate *gate)
{
    gate->in_flight--;
}

void gate_on_alive(Gate *gate)
{
    gate->tripped = false;
    gate->has_seen_life = true;
    gate->failures = 0;
    gate->cooldown = 0;
    if (gate->ramp < gate->policy->max_in_flight)
        gate->ramp++;
}

void gate_on_confirmed(Gate *gate, Micros now)
{
    gate_on_alive(gate);
    gate->last_confirm_at = now;
    earn_retry_tokens(gate, gate->policy->budget_ratio);
}

static Micros next_cooldown(Gate *gate)
{
    gate->cooldown = MIN(MAX(gate->cooldown * 2, gate->policy->breaker_cooldown), gate->policy->breaker_cooldown_max);
    return gate->cooldown;
}

void gate_on_failure(Gate *gate, Micros now, bool counts)
{
    if (gate->tripped) {
        /* Sends from before the breaker opened say nothing new; a probe does. */
        if (gate->probes > 0 && now >= gate->probe_at)
            gate->probe_at = now + next_cooldown(gate);
    } else if (counts && ++gate->failures >= gate->policy->breaker_threshold) {
        gate->tripped = true;
        gate->ramp = 1;
        gate->probes = 0;
        gate->probe_at = now + next_cooldown(gate);
    }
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
    gate->probe_at = gate->throttled_until = gate->cooldown = 0;
    gate->retry_tokens = gate->policy->budget_burst;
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
