/* When a route records its events' fates, and lets go of them. */
#include "core/route_internal.h"

/* Each settlement is a commit. Small ones wait this long after the last, so that they seldom hold up the writers'. */
#define SETTLE_INTERVAL (20 * MILLISECOND)

Settlement *settlement_new(void)
{
    Settlement *settlement = g_new0(Settlement, 1);
    settlement->confirmed = g_ptr_array_new();
    settlement->parkings = g_array_new(false, false, sizeof(Parking));
    return settlement;
}

void settlement_free(Settlement *settlement)
{
    g_ptr_array_unref(settlement->confirmed);
    g_array_unref(settlement->parkings);
    g_free(settlement);
}

bool route_is_full_of_answers(const Route *route)
{
    return route->gathering->response_bytes > route->limits.max_bytes / 8;
}

/* Whether reads, sends, a key or a handover are waiting for it. */
static bool is_urgent(const Route *route)
{
    const Window *window = &route->window;
    uint32_t confirmed = route->gathering->confirmed->len;
    return route->gathering->parkings->len || window->outdated || window->retries || route_is_full_of_answers(route) ||
           confirmed > route->limits.max_events / 8 || confirmed * route->row_bytes > route->limits.max_bytes / 8;
}

Micros route_settle_deadline(const Route *route)
{
    if (route->settlement_is_out)
        return NEVER;
    if (route->settling)
        return route->settle_at;
    if (!route->gathering->confirmed->len && !route->gathering->parkings->len)
        return NEVER;
    return is_urgent(route) ? 0 : route->settle_at;
}

Settlement *route_next_settlement(Route *route, Micros now)
{
    if (now < route_settle_deadline(route))
        return NULL;
    if (!route->settling) {
        route->settling = route->gathering;
        route->gathering = settlement_new();
    }
    route->settling->server_started = route->cursor.last.server_started;
    route->settlement_is_out = true;
    return route->settling;
}

void route_note_release(Route *route, int64_t seq)
{
    route_read_again_from(route, seq);
    /* While a key is parking, its events are dropped as they are read, so that rewind may come to nothing. */
    for (unsigned i = 0; route->settling && i < route->settling->parkings->len; i++) {
        Parking *parking = &g_array_index(route->settling->parkings, Parking, i);
        parking->released_early |= parking->event->seq >= seq;
    }
}

/* A read whose snapshot is older than a parked row can bring that key's later events. The key stays closed to them
 * until no such read is out. */
void route_finish_parkings(Route *route)
{
    if (route->reading || !route->parked->len)
        return;
    for (unsigned i = 0; i < route->parked->len; i++) {
        const Parking *parking = &g_array_index(route->parked, Parking, i);
        Event *event = parking->event;
        if (parking->released_early)
            route_read_again_from(route, event->seq);
        KeyQueue *key = event->key;
        window_release(&route->window, event);
        key->parking = false;
        route_update_key(route, key);
    }
    g_array_set_size(route->parked, 0);
    route->any_parked = true;
    route->review_at = 0;
}

/* The row's new content goes ahead of the key's events that are not yet out. */
static void reread_changed_row(Route *route, const Event *event)
{
    KeyQueue *key = window_find_key(&route->window, event);
    if (key)
        route_reread_key(route, key);
    route_read_again_from(route, event->seq);
}

void route_on_settled(Route *route, SettleOutcome outcome, Micros now)
{
    route->settlement_is_out = false;
    route->settle_at = now + (outcome == SETTLE_DONE ? SETTLE_INTERVAL : DATABASE_RETRY_DELAY);
    /* This also stops the sending of what could not be settled either. */
    if (outcome != SETTLE_DONE)
        route_start_over(route);
    if (outcome == SETTLE_FAILED)
        return;

    Settlement *settlement = g_steal_pointer(&route->settling);
    for (unsigned i = 0; i < settlement->confirmed->len; i++) {
        Event *event = settlement->confirmed->pdata[i];
        events_prefetch(settlement->confirmed->pdata, i, settlement->confirmed->len);
        if (event->has_changed)
            reread_changed_row(route, event);
        window_release(&route->window, event);
    }
    if (settlement->left_unsettled)
        route_review_first(route);
    if (settlement->has_retries)
        route->review_at = 0;
    /* An event that changed or was deleted leaves no parked row whose release would bring back the rest of its key. */
    for (unsigned i = 0; !settlement->parked_all && i < settlement->parkings->len; i++)
        route_read_again_from(route, g_array_index(settlement->parkings, Parking, i).event->seq);
    g_array_append_vals(route->parked, settlement->parkings->data, settlement->parkings->len);
    settlement_free(settlement);
    route_finish_parkings(route);
}
