/* A route's life, its lanes and its rewinds. */
#include "core/route_internal.h"

Route *route_new(Gate *gate, GRand *random, RouteLimits limits, RouteObserver observer, void *owner)
{
    Route *route = g_new(Route, 1);
    *route = (Route){.gate = gate,
                     .random = random,
                     .limits = limits,
                     .observer = observer,
                     .owner = owner,
                     .row_limit = 16,
                     .row_bytes = 1,
                     .full_since = NEVER,
                     .recheck_at = NEVER,
                     .spills = g_array_new(false, false, sizeof(Spill)),
                     .gathering = settlement_new(),
                     .parked = g_array_new(false, false, sizeof(Parking))};
    window_init(&route->window);
    cursor_init(&route->cursor);
    return route;
}

void route_free(Route *route)
{
    window_fini(&route->window);
    cursor_fini(&route->cursor);
    g_array_unref(route->spills);
    g_array_unref(route->parked);
    settlement_free(route->gathering);
    g_clear_pointer(&route->settling, settlement_free);
    g_free(route);
}

void route_rewind(Route *route, int64_t floor)
{
    route->cursor.floor = MIN(route->cursor.floor, floor);
    route->read_is_void = route->reading;
    route->more_pending = true;
    route->read_at = 0;
    for (unsigned i = 0; i < route->spills->len; i++) {
        Spill *spill = &g_array_index(route->spills, Spill, i);
        spill->resume = MIN(spill->resume, floor);
    }
}

void route_read_again_from(Route *route, int64_t seq)
{
    if (seq != SEQ_END)
        route_rewind(route, seq - 1);
}

static void end_spill(Route *route, unsigned index)
{
    Spill spill = g_array_index(route->spills, Spill, index);
    g_array_remove_index_fast(route->spills, index);
    spill.key->spilled = false;
    route_rewind(route, spill.resume);
}

void route_update_key(Route *route, KeyQueue *key)
{
    for (unsigned i = 0; key->spilled && !key->head; i++) {
        if (g_array_index(route->spills, Spill, i).key == key)
            end_spill(route, i);
    }
    window_update(&route->window, key);
}

void route_reread_key(Route *route, KeyQueue *key)
{
    if (key->head && key->head->parked)
        route->review_at = 0;
    key->must_reread = key->sent > 0;
    route_read_again_from(route, window_truncate(&route->window, key, key->sent));
    route_update_key(route, key);
}

void route_review_first(Route *route)
{
    route->read_is_void = route->reading;
    route->any_parked = true;
    route->review_at = 0;
    route->review_yields = false;
}

void route_refresh(Route *route)
{
    while (route->spills->len)
        end_spill(route, 0);
    route_read_again_from(route, window_outdate(&route->window));
    route->recheck_at = NEVER;
    route->awaits_recheck = false;
    route_review_first(route);
}

void route_start_over(Route *route)
{
    route_refresh(route);
    route_rewind(route, SEQ_START);
    cursor_reset(&route->cursor);
    route->must_empty = true;
}

void route_set_lanes(Route *route, Lanes lanes)
{
    if (route->lanes & ~lanes)
        route_refresh(route);
    if (lanes & ~route->lanes) {
        route_rewind(route, SEQ_START);
        route_review_first(route);
    }
    route->lanes = lanes;
}

bool route_has_handed_over(const Route *route)
{
    /* A review that is out could still release keys, behind the back of their next owner. */
    return route->window.outdated == 0 && !route->read_is_void;
}

int64_t route_done_through(const Route *route)
{
    const Event *lowest = route->window.lowest;
    int64_t through = lowest ? MIN(lowest->seq - 1, route->cursor.floor) : route->cursor.floor;
    for (unsigned i = 0; i < route->spills->len; i++)
        through = MIN(through, g_array_index(route->spills, Spill, i).resume);
    return through;
}

Micros route_deadline(const Route *route, Micros now)
{
    Micros read_at = route_read_deadline(route), send_at = route_send_deadline(route, now);
    return MIN(MIN(read_at, send_at), route_settle_deadline(route));
}
