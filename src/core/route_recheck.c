/* Keeps the events in hand true to their rows, which the application may update or delete while they wait. */
#include "core/route_internal.h"

/* An event whose row was last seen longer ago is not sent. A recheck starts at half that age, so sends seldom wait. */
#define STALE_AFTER SECOND
#define SETTLEMENT_WAIT (10 * MILLISECOND)

bool route_is_fresh(Route *route, const Event *event, Micros now)
{
    if (event->seen_at && now - event->seen_at <= STALE_AFTER / 2)
        return true;
    route->recheck_at = route->recheck_at == NEVER ? now : route->recheck_at;
    return event->seen_at && now - event->seen_at <= STALE_AFTER;
}

/* A row that was committed after the events in hand were seen may have been written after one of them was updated. It
 * must then follow that row's new content, so it waits for a recheck. */
void route_note_seen(Route *route, const Read *read)
{
    if (!route->window.count)
        route->seen_through = read->ended_through;
    int64_t safe_through = route->window.count && route->limits.rows_get_updated ? route->seen_through : SEQ_END;
    for (unsigned i = 0; i < read->events->len; i++) {
        Event *event = read->events->pdata[i];
        events_prefetch(read->events->pdata, i, read->events->len);
        event->seen_at = event->seq <= safe_through ? read->asked_at : 0;
    }
}

/* Events have only left the window since the recheck listed it, so each has its version further on in the list. */
static const RowVersion *version_of(const Event *event, const RowVersion *version)
{
    while (version->seq != event->seq || version->digests.whole != event->digests.whole)
        version++;
    return version;
}

static bool settlement_has_changed_row(const Route *route, const Read *recheck)
{
    const RowVersion *version = (const RowVersion *)recheck->versions->data;
    for (const Event *event = route->window.lowest; event; event = event->higher) {
        version = version_of(event, version);
        if (event->is_settling && version->state == VERSION_CHANGED)
            return true;
    }
    return false;
}

void route_on_recheck(Route *route, const Read *recheck, Micros now)
{
    /* The settlement will find that too, and have the key read again. */
    if (settlement_has_changed_row(route, recheck)) {
        route->recheck_at = now + SETTLEMENT_WAIT;
        return;
    }
    /* A slow answer is old news. But if the next is no quicker, it must do, or nothing would ever be sent. */
    bool is_slow = now - recheck->asked_at > STALE_AFTER / 2;
    Micros seen_at = is_slow && route->recheck_was_slow ? now : recheck->asked_at;
    route->recheck_was_slow = is_slow;
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    const RowVersion *version = (const RowVersion *)recheck->versions->data;
    for (Event *event = route->window.lowest; event; event = event->higher) {
        version = version_of(event, version);
        if (event->is_settling)
            continue;
        event->seen_at = seen_at;
        event->address = version->address;
        event->has_changed |= version->state != VERSION_CURRENT;
        if (version->state != VERSION_CURRENT && g_hash_table_add(listed, event->key))
            g_ptr_array_add(keys, event->key);
    }
    for (unsigned i = 0; i < keys->len; i++)
        route_reread_key(route, keys->pdata[i]);
    route->seen_through = recheck->ended_through;
    route->recheck_at = NEVER;
    route->awaits_recheck = false;
}
