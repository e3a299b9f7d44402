#include "relay.h"

enum {
    MOST_TURNS_AT_ONE_MOMENT = 100
};

static void take_new_identity(SimRelay *relay)
{
    g_assert(world.database.lease_count < MOST_LEASES);
    relay->lease_row = world.database.lease_count++;
    relay->is_fenced = false;
    lease_init(&relay->lease, world.lease);
}

static void start_routes(SimRelay *relay)
{
    for (int i = 0; i < TRANSPORTS; i++) {
        SimFeed *feed = &relay->feeds[i];
        g_clear_pointer(&feed->route, route_free);
        *feed = (SimFeed){.relay = relay, .transport = i};
        gate_init(&feed->gate, &world.policies[i], relay_clock(relay));
        feed->gate.clock_offset = relay->lease.clock_offset;
        feed->route = route_new(&feed->gate, world.random, world.limits, blame_observe, feed);
        feed->route->cursor.sleeper_lag = pick(20);
        feed->route->cursor.cheap_lag = pick(10);
    }
    relay->is_winding_down = false;
}

static bool has_handed_over(const SimRelay *relay)
{
    return route_has_handed_over(relay->feeds[0].route) && route_has_handed_over(relay->feeds[1].route);
}

static Micros step_feed(SimFeed *feed, Lanes lanes)
{
    const SimRelay *relay = feed->relay;
    Route *route = feed->route;
    feed->gate.rate_share = (double)lanes_count(lanes) / LANE_COUNT;
    route_set_lanes(route, lanes);
    g_autoptr(GPtrArray) sends = g_ptr_array_new();
    route_take_sends(route, relay_clock(relay), sends);
    request_sends(feed, sends);
    Settlement *settlement = route_next_settlement(route, relay_clock(relay));
    if (settlement)
        request_settlement(feed, settlement);
    Read *read = route_next_read(route, relay_clock(relay));
    if (read)
        request_read(feed, read);

    if (feed->gate.in_flight > feed->gate.policy->max_in_flight)
        violated("%u events are in flight", feed->gate.in_flight);
    if (route->window.count > world.limits.max_events * 5 / 4 + 1 ||
        route->window.bytes > world.limits.max_bytes + 45000)
        violated("the window holds %u events in %zu bytes", route->window.count, route->window.bytes);
    return route_deadline(route, relay_clock(relay));
}

static Micros step_lease(SimRelay *relay)
{
    Lease *lease = &relay->lease;
    bool handed_over = has_handed_over(relay);
    if (relay->is_fenced && handed_over)
        take_new_identity(relay);
    if (relay_clock(relay) >= lease->next_beat_at) {
        Lanes keep = lease_begin_beat(lease, relay_clock(relay), handed_over);
        bool wants_lanes = !relay->is_winding_down || relay->reloads;
        request_heartbeat(relay, (Beat){relay->lease_row, !lease->joined, wants_lanes, lease->beats, keep,
                                        .alive_at = {relay->feeds[0].gate.alive_at, relay->feeds[1].gate.alive_at}});
    }
    return MIN(lease->next_beat_at, lease->send_until > relay_clock(relay) ? lease->send_until : NEVER);
}

static Micros take_turn(SimRelay *relay)
{
    Lanes usable = lease_usable(&relay->lease, relay_clock(relay));
    if (usable != relay->usable && relay_clock(relay) >= relay->lease.send_until)
        relay->cancels++;
    relay->usable = usable;
    Micros due = NEVER;
    for (int i = 0; i < TRANSPORTS; i++) {
        Micros feed_due = step_feed(&relay->feeds[i], relay->is_winding_down ? 0 : usable);
        due = MIN(due, feed_due);
    }
    if (relay->is_winding_down && has_handed_over(relay) && !relay->is_beating) {
        if (relay->reloads) {
            start_routes(relay);
            relay->lease.next_beat_at = relay->is_fenced ? NEVER : 0;
            return relay_clock(relay);
        }
        database_leave(relay->lease_row);
        relay->is_dead = true;
        return NEVER;
    }
    Micros lease_due = step_lease(relay);
    return MIN(due, lease_due);
}

static void on_alarm(void *data)
{
    SimRelay *relay = data;
    if (relay->alarm_at == world.now) {
        relay->alarm_at = NEVER;
        relay_step(relay);
    }
}

void relay_step(SimRelay *relay)
{
    Micros due = relay->is_dead ? NEVER : MAX(relay->frozen_until, world.now);
    for (int turns = 0; due <= world.now; turns++) {
        if (turns == MOST_TURNS_AT_ONE_MOMENT)
            violated("a relay spins");
        due = take_turn(relay);
        due = due == NEVER ? NEVER : due - relay->skew;
    }
    if (due < relay->alarm_at) {
        relay->alarm_at = due;
        schedule(due - world.now, on_alarm, relay);
    }
}

SimRelay *relay_start(void)
{
    SimRelay *relay = g_new0(SimRelay, 1);
    relay->alarm_at = NEVER;
    relay->skew = world.has_skewed_clocks ? pick(7200) * SECOND : 0;
    relay->requests = g_ptr_array_new_with_free_func(request_free);
    g_ptr_array_add(world.all_relays, relay);
    take_new_identity(relay);
    start_routes(relay);
    relay_step(relay);
    return relay;
}

void relay_crash(SimRelay *relay)
{
    relay->is_dead = true;
}

void relay_freeze(SimRelay *relay, Micros duration)
{
    relay->frozen_until = world.now + duration;
}

void relay_stop(SimRelay *relay, bool reload)
{
    relay->is_winding_down = true;
    relay->reloads = reload;
    relay->cancels += world.has_faults && chance(30);
    relay_step(relay);
}

bool relay_is_alive(const SimRelay *relay)
{
    return relay && !relay->is_dead;
}

void relay_free(void *data)
{
    SimRelay *relay = data;
    g_ptr_array_unref(relay->requests);
    for (int i = 0; i < TRANSPORTS; i++)
        route_free(relay->feeds[i].route);
    g_free(relay);
}
