/* The arithmetic of the gate and of backoff, on a clock that the test moves. */
#include "core/failure.h"

static const Policy defaults = {.backoff_base = SECOND,
                                .backoff_cap = 30 * SECOND,
                                .budget_ratio = 0.2,
                                .budget_rate = 10,
                                .budget_burst = 100,
                                .breaker_threshold = 5,
                                .breaker_cooldown = SECOND,
                                .breaker_cooldown_max = 30 * SECOND,
                                .max_in_flight = 32};

static Departure send(Gate *gate, Micros now)
{
    Departure departure = gate_on_sent(gate, 1, false, now);
    gate_on_answered(gate);
    return departure;
}

static void send_and_confirm(Gate *gate, Micros now)
{
    gate_on_confirmed(gate, send(gate, now), now);
}

static void send_and_fail(Gate *gate, Micros now)
{
    send(gate, now);
    gate_on_failure(gate, now, true);
}

static void test_probes_slow_down_and_recovery_ramps_up(void)
{
    Gate gate;
    Micros now = SECOND;
    gate_init(&gate, &defaults, now);
    for (unsigned i = 0; i < defaults.breaker_threshold; i++) {
        g_assert_cmpint(gate_breaker(&gate, now), ==, BREAKER_CLOSED);
        send_and_fail(&gate, now);
    }
    static const int waits[] = {1, 2, 4, 8, 16, 30, 30};
    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++) {
        g_assert_cmpint(gate_opens_at(&gate, now, false), ==, now + waits[i] * SECOND);
        now += waits[i] * SECOND;
        g_assert_cmpuint(gate_allowance(&gate, now - 1), ==, 0);
        g_assert_cmpuint(gate_allowance(&gate, now), ==, 1);
        send_and_fail(&gate, now);
    }
    now += 30 * SECOND;
    for (uint32_t expected = 1; expected <= defaults.max_in_flight; expected *= 2) {
        g_assert_cmpuint(gate_allowance(&gate, now), ==, expected);
        for (uint32_t i = 0; i < expected; i++)
            send_and_confirm(&gate, now);
        g_assert_cmpint(gate_breaker(&gate, now), ==, BREAKER_CLOSED);
    }
    g_assert_cmpuint(gate_allowance(&gate, now), ==, defaults.max_in_flight);
}

static void test_refused_logins_back_off_to_minutes(void)
{
    static const int waits[] = {5, 20, 80, 320, 600, 600};
    Gate gate;
    Micros now = SECOND;
    gate_init(&gate, &defaults, now);
    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++) {
        send(&gate, now);
        gate_on_login_refused(&gate, now, true);
        gate_on_login_refused(&gate, now, true); /* For another event that waited for the same login. */
        gate_offer_untried(&gate);
        now += waits[i] * SECOND;
        g_assert_cmpint(gate_opens_at(&gate, 0, false), ==, now);
    }
    gate_end_waits(&gate);
    g_assert_cmpuint(gate_allowance(&gate, now - 500 * SECOND), ==, 1);
}

static void test_one_event_that_is_always_refused_does_not_hold_up_a_new_one_for_long(void)
{
    Gate gate;
    Micros now = SECOND;
    gate_init(&gate, &defaults, now);
    for (int i = 0; i < 5; i++) {
        now = gate_opens_at(&gate, now, false);
        send(&gate, now);
        gate_on_login_refused(&gate, now, i == 0);
    }
    g_assert_cmpint(gate_opens_at(&gate, now, false), ==, now + 600 * SECOND);
    gate_offer_untried(&gate);
    g_assert_cmpint(gate_opens_at(&gate, now, false), ==, now + defaults.breaker_cooldown_max);
}

static void test_a_slow_confirm_says_nothing_of_what_came_after_its_start(void)
{
    Gate gate;
    gate_init(&gate, &defaults, 0);
    Departure slow = send(&gate, SECOND), slower = send(&gate, SECOND);
    for (unsigned i = 1; i < defaults.breaker_threshold; i++)
        g_assert_false(gate_on_rejected(&gate, send(&gate, 2 * SECOND)));
    gate_on_confirmed(&gate, slow, 3 * SECOND);
    g_assert_false(gate_was_alive_since(&gate, 2 * SECOND));
    g_assert_true(gate_on_rejected(&gate, send(&gate, 3 * SECOND)));

    for (unsigned i = 0; i < defaults.breaker_threshold; i++)
        send_and_fail(&gate, 4 * SECOND);
    gate_on_confirmed(&gate, slower, 4 * SECOND);
    g_assert_cmpint(gate_breaker(&gate, 4 * SECOND), ==, BREAKER_OPEN);

    send_and_confirm(&gate, 5 * SECOND);
    g_assert_true(gate_was_alive_since(&gate, 4 * SECOND));
    g_assert_false(gate_on_rejected(&gate, send(&gate, 5 * SECOND)));
}

/* How many events a sender that always has some gets through in a minute. */
static unsigned sends_in_a_minute(Gate *gate, bool are_retries)
{
    unsigned sent = 0;
    for (Micros now = 0; now < 60 * SECOND; now = MAX(gate_opens_at(gate, now, are_retries), now + MILLISECOND)) {
        for (; gate_allowance(gate, now) > 0 && (!are_retries || gate_has_retry_token(gate)); sent++) {
            gate_on_sent(gate, 1, are_retries, now);
            gate_on_answered(gate);
        }
    }
    return sent;
}

static void test_a_relay_gets_its_share_of_the_rate_limit(void)
{
    static const double limits[] = {0.5, 5, 10000};
    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        Policy policy = defaults;
        policy.rate_limit = limits[i];
        Gate gate;
        gate_init(&gate, &policy, 0);
        gate.rate_share = 0.5;
        g_assert_cmpfloat_with_epsilon(sends_in_a_minute(&gate, false), limits[i] * 30, 1 + limits[i] / 1000);
    }
}

static void test_retries_stay_within_the_budget(void)
{
    Gate gate;
    gate_init(&gate, &defaults, 0);
    g_assert_cmpfloat_with_epsilon(sends_in_a_minute(&gate, true), 100 + 60 * 10, 1.5);
    gate.retry_tokens = 0;
    for (int i = 0; i < 6; i++) {
        g_assert_true(i == 5 || !gate_has_retry_token(&gate));
        send_and_confirm(&gate, 0);
    }
    g_assert_true(gate_has_retry_token(&gate));
}

static void test_backoff_is_uniform_up_to_its_ceiling(void)
{
    static const uint32_t attempts[] = {0, 1, 4, 5, 31, 63, 64, 10000, UINT32_MAX};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < G_N_ELEMENTS(attempts); i++) {
        Micros ceiling = attempts[i] < 5 ? SECOND << attempts[i] : 30 * SECOND;
        double mean = 0;
        for (int draw = 0; draw < 4000; draw++) {
            Micros delay = failure_backoff(&defaults, attempts[i], random);
            g_assert_true(delay >= 0 && delay <= ceiling);
            mean += (double)delay / (double)ceiling / 4000;
        }
        g_assert_cmpfloat_with_epsilon(mean, 0.5, 0.03);
    }
}

int main(int count, char **arguments)
{
    g_test_init(&count, &arguments, NULL);
    g_test_add_func("/gate/breaker", test_probes_slow_down_and_recovery_ramps_up);
    g_test_add_func("/gate/login", test_refused_logins_back_off_to_minutes);
    g_test_add_func("/gate/lone-refusal", test_one_event_that_is_always_refused_does_not_hold_up_a_new_one_for_long);
    g_test_add_func("/gate/life", test_a_slow_confirm_says_nothing_of_what_came_after_its_start);
    g_test_add_func("/gate/rate-limit", test_a_relay_gets_its_share_of_the_rate_limit);
    g_test_add_func("/gate/budget", test_retries_stay_within_the_budget);
    g_test_add_func("/gate/backoff", test_backoff_is_uniform_up_to_its_ceiling);
    return g_test_run();
}
