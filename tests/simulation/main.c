/* Usage: simulation [SEEDS [FIRST_SEED]]
 * Each seed picks settings, runs a storm of writes, faults and operators' commands, and then checks progress. */
#include "world.h"

#include <stdio.h>

#define STORM (8 * SECOND)
#define LONGEST_RECOVERY (600 * SECOND)
enum {
    SEEDS_BY_DEFAULT = 500
};

static Policy pick_policy(void)
{
    UnknownPolicy on_unknown = chance(50) ? UNKNOWN_RESEND : chance(70) ? UNKNOWN_LOOK_UP : UNKNOWN_DEAD_LETTER;
    return (Policy){.timeout = (chance(50) ? 100 : 2500) * MILLISECOND,
                    .max_attempts = 2 + pick(3),
                    .retry_for = chance(50) ? 5 * SECOND : 3600 * SECOND,
                    .backoff_base = 20 * MILLISECOND,
                    .backoff_cap = 500 * MILLISECOND,
                    .budget_ratio = 0.2,
                    .budget_rate = chance(50) ? 2 : 50,
                    .budget_burst = 1 + pick(10),
                    .breaker_threshold = 1 + pick(5),
                    .breaker_cooldown = 50 * MILLISECOND,
                    .breaker_cooldown_max = 400 * MILLISECOND,
                    .rate_limit = chance(20) ? 60 : 0,
                    .max_in_flight = 1 + pick(20),
                    .key_depth = on_unknown == UNKNOWN_RESEND && chance(60) ? 8 : 1,
                    .dead_letter_holds_key = chance(70),
                    .on_unknown = on_unknown};
}

static void end_outage(void *verdict)
{
    *(outboxd_verdict *)verdict = 0;
}

static void clear_flag(void *flag)
{
    *(bool *)flag = false;
}

static void inject_fault(SimRelay *relay)
{
    static const outboxd_verdict outages[] = {OUTBOXD_UNAVAILABLE, OUTBOXD_THROTTLED, OUTBOXD_FAILED, OUTBOXD_REJECTED};
    Destination *destination = &world.destinations[pick(TRANSPORTS)];
    switch (pick(5)) {
    case 0:
        relay_crash(relay);
        break;
    case 1:
        relay_freeze(relay, pick(3000) * MILLISECOND);
        break;
    case 2:
        world.database.is_down = true;
        schedule(some_time(3 * SECOND), clear_flag, &world.database.is_down);
        break;
    case 3:
        destination->outage_began_at = destination->outage ? destination->outage_began_at : world.now;
        destination->outage = outages[pick(G_N_ELEMENTS(outages))];
        schedule(pick(3000) * MILLISECOND, end_outage, &destination->outage);
        break;
    default:
        operator_skip(1 + pick((int)world.database.last_value + 1));
    }
}

static void resolve_dead_letters(int percent)
{
    for (int64_t seq = 1; seq <= world.database.last_value; seq++) {
        if (world.database.rows[seq].parked.state == PARKED_DEAD && chance(percent))
            (chance(80) ? operator_replay : operator_discard)(seq);
    }
}

static void disturb(void *unused)
{
    if (world.is_calm)
        return;
    SimRelay **relay = &world.relays[pick(RELAYS)];
    int lot = pick(10);
    if (!relay_is_alive(*relay)) {
        *relay = relay_start();
    } else if (lot < 2) {
        relay_stop(*relay, lot == 0);
    } else if (lot < 4) {
        resolve_dead_letters(50);
    } else if (lot < 5) {
        bool *paused = &world.database.paused[pick(TRANSPORTS)];
        *paused = true;
        schedule(some_time(3 * SECOND), clear_flag, paused);
    } else if (world.has_faults) {
        inject_fault(*relay);
    }
    schedule(pick(600) * MILLISECOND, disturb, unused);
}

static void keep_house(void *unused)
{
    database_sweep_orphans();
    if (world.is_calm && !relay_is_alive(world.relays[0]))
        world.relays[0] = relay_start();
    schedule(SECOND, keep_house, unused);
}

static bool is_troubled(const Row *row)
{
    return row->state == ROW_PENDING && (row->flaw > FLAW_FAILS_ONCE || row->parked.state == PARKED_DEAD);
}

/* The first event that should have been delivered by now, or 0. A troubled one may hold up its key, and no more. */
static int64_t first_overdue(void)
{
    const Row *rows = world.database.rows;
    for (int64_t seq = 1; seq <= world.database.last_value; seq++) {
        const Row *row = &rows[seq];
        bool may_wait = row->state != ROW_PENDING && row->state != ROW_UNCOMMITTED;
        for (const Row *other = &rows[1]; !may_wait && other <= row; other++) {
            bool same_key = row->key != NO_KEY && other->key == row->key && other->transport == row->transport;
            may_wait = (other == row || same_key) && is_troubled(other);
        }
        if (!may_wait)
            return seq;
    }
    return 0;
}

static void run_until(Micros end)
{
    while (world.now < end)
        advance();
}

static void expect_progress(void)
{
    Micros give_up_at = world.now + LONGEST_RECOVERY;
    for (int64_t overdue; (overdue = first_overdue()); run_until(world.now + SECOND / 2)) {
        if (world.now > give_up_at)
            violated("event %d is never delivered", (int)overdue);
    }
}

static bool mend_troubled_events(void)
{
    bool any = false;
    for (Row *row = &world.database.rows[1]; row <= &world.database.rows[world.database.last_value]; row++) {
        any |= is_troubled(row);
        row->flaw = FLAW_NONE;
    }
    resolve_dead_letters(100);
    return any;
}

static void simulate(uint32_t seed, bool is_traced)
{
    world = (World){.seed = seed,
                    .is_traced = is_traced,
                    .random = g_rand_new_with_seed(seed),
                    .now = SECOND,
                    .agenda = g_sequence_new(g_free),
                    .all_relays = g_ptr_array_new_with_free_func(relay_free),
                    .lease = SECOND};
    for (int i = 0; i < TRANSPORTS; i++) {
        world.policies[i] = pick_policy();
        world.destinations[i].confirms_slowly = chance(25);
    }
    world.limits = (RouteLimits){chance(30) ? 8000 : 1000000, 4 + pick(60), 200 * MILLISECOND, chance(40)};
    world.keys = 1 + pick(chance(50) ? 4 : 40);
    world.rows_to_write = 20 + pick(MOST_ROWS - 20 - WRITERS);
    world.has_faults = chance(75);
    world.has_skewed_clocks = chance(50);

    application_start();
    disturb(NULL);
    keep_house(NULL);
    run_until(STORM);
    world.is_calm = true;
    do
        expect_progress();
    while (mend_troubled_events());

    g_ptr_array_unref(world.all_relays);
    g_sequence_free(world.agenda);
    g_rand_free(world.random);
}

int main(int count, char **arguments)
{
    uint32_t seeds = count > 1 ? g_ascii_strtoull(arguments[1], NULL, 10) : SEEDS_BY_DEFAULT;
    uint32_t first = count > 2 ? g_ascii_strtoull(arguments[2], NULL, 10) : 1;
    int64_t steps = 0, events = 0;
    for (uint32_t seed = first; seed < first + seeds; seed++) {
        simulate(seed, seeds == 1);
        steps += world.step;
        events += world.database.last_value;
    }
    printf("%u seeds, %" G_GINT64_FORMAT " events, %" G_GINT64_FORMAT " steps: no violation\n", seeds, events, steps);
    return 0;
}
