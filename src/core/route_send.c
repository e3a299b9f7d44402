/* Which events a route sends, and what their verdicts lead to. */
#include "core/route_internal.h"

static bool has_turn(const Route *route, TurnKind kind)
{
    return route->window.turns[kind].length > 0;
}

static bool is_held_up(const Route *route)
{
    return route->awaits_recheck || route_is_full_of_answers(route);
}

Micros route_send_deadline(const Route *route, Micros now)
{
    bool has_free_turn = has_turn(route, TURN_UNTRIED) || has_turn(route, TURN_PUT_BACK);
    if ((!has_free_turn && !has_turn(route, TURN_RETRY)) || is_held_up(route))
        return NEVER;
    return gate_opens_at(route->gate, now, !has_free_turn);
}

static KeyQueue *next_key(Route *route)
{
    const Gate *gate = route->gate;
    /* If bad events opened the breaker, they lie together: probe with untried ones, from alternate ends. */
    if (gate_is_recovering(gate) && has_turn(route, TURN_UNTRIED)) {
        bool newest = (gate->probes + gate->tripped) % 2;
        if (gate->tripped || newest)
            return window_take_turn(&route->window, TURN_UNTRIED, newest);
    }
    for (int i = 0; i < TURN_KINDS; i++) {
        TurnKind kind = route->last_turn = (route->last_turn + 1) % TURN_KINDS;
        if (has_turn(route, kind) && (kind != TURN_RETRY || gate_has_retry_token(gate)))
            return window_take_turn(&route->window, kind, false);
    }
    return NULL;
}

static Event *pop_for_settlement(Route *route, KeyQueue *key)
{
    Event *event = window_pop(key);
    event->is_settling = true;
    if (event->answer && event->answer->response)
        route->gathering->response_bytes += g_bytes_get_size(event->answer->response);
    return event;
}

/* The rest of the key leaves memory, to be read again on release. */
static void park_head(Route *route, KeyQueue *key, Fate fate)
{
    Parking parking = {.event = pop_for_settlement(route, key), .fate = fate};
    int64_t lowest = window_truncate(&route->window, key, 0);
    if (lowest < parking.event->seq)
        route_read_again_from(route, lowest);
    key->parking = true;
    key->parking_seq = parking.event->seq;
    parking.event->key = key;
    g_array_append_val(route->gathering->parkings, parking);
    route_update_key(route, key);
}

static bool can_follow(Route *route, const Event *event, const Event *head, Micros now)
{
    return event && !event->defect && event->not_before <= now && !head->parked &&
           strcmp(event->view.topic, head->view.topic) == 0 && route_is_fresh(route, event, now);
}

static uint32_t send_run(Route *route, KeyQueue *key, uint32_t most, Micros now, GPtrArray *sends)
{
    Event *event = key->head;
    do {
        event->route = route;
        event->view.follows = key->sent++ > 0;
        g_ptr_array_add(sends, event);
        event = event->next;
    } while (key->sent < most && can_follow(route, event, key->head, now));
    key->departure = gate_on_sent(route->gate, key->sent, key->head->needs_token, now);
    return key->unanswered = key->sent;
}

void route_take_sends(Route *route, Micros now, GPtrArray *sends)
{
    const Policy *policy = route->gate->policy;
    if (has_turn(route, TURN_UNTRIED))
        gate_offer_untried(route->gate);
    uint32_t allowance = is_held_up(route) ? 0 : gate_allowance(route->gate, now);
    for (KeyQueue *key; allowance > 0;) {
        TurnKind last_turn = route->last_turn;
        if (!(key = next_key(route)))
            break;
        if (!route_is_fresh(route, key->head, now)) {
            window_return_turn(&route->window, key);
            route->last_turn = last_turn;
            route->awaits_recheck = true;
            break;
        }
        Fate fate = failure_screen(key->head, policy, now);
        if (fate.kind == FATE_REQUEUE) {
            allowance -= send_run(route, key, MIN(allowance, policy->key_depth), now, sends);
        } else {
            route->observer(route->owner, key->head, &fate);
            park_head(route, key, fate);
        }
    }
}

static void end_run(Route *route, KeyQueue *key)
{
    if (key->must_reread)
        route_reread_key(route, key);
    else
        route_update_key(route, key);
}

/* Only the first event that was not confirmed is judged. Those behind it go again as if they had never left. */
static void on_run_broken(Route *route, KeyQueue *key, uint32_t unconfirmed, Micros now)
{
    Event *head = key->head;
    Fate fate = failure_judge(head, key->departure, route->gate, route->random, now);
    route->observer(route->owner, head, &fate);
    if (fate.kind != FATE_REQUEUE) {
        park_head(route, key, fate);
        return;
    }
    for (Event *event = head; unconfirmed > 0; unconfirmed--, event = event->next) {
        event->verdict = 0;
        event_clear_answer(event);
    }
    key->must_reread |= head->epoch != route->window.epoch;
    end_run(route, key);
}

/* A row that is known to have changed is not settled, even if it has changed back since. */
static void on_head_confirmed(Route *route, KeyQueue *key, Micros now)
{
    Event *event = key->head;
    if (event->next)
        event_prefetch(event->next);
    gate_on_confirmed(route->gate, key->departure, now);
    route->observer(route->owner, event, NULL);
    if (event->has_changed) {
        route_read_again_from(route, event->seq);
        route->review_at = event->parked ? 0 : route->review_at;
        window_release(&route->window, window_pop(key));
        return;
    }
    g_ptr_array_add(route->gathering->confirmed, pop_for_settlement(route, key));
    route->gathering->has_retries |= event->parked;
}

void route_on_verdict(Event *event, Micros now)
{
    Route *route = event->route;
    KeyQueue *key = event->key;
    gate_on_answered(route->gate);
    event_prefetch(key->head);
    if (--key->unanswered > 0)
        return;

    uint32_t left = key->sent;
    key->sent = 0;
    for (; left > 0 && key->head->verdict == OUTBOXD_CONFIRMED; left--)
        on_head_confirmed(route, key, now);
    if (left > 0)
        on_run_broken(route, key, left, now);
    else
        end_run(route, key);
}
