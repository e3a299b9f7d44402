/* When a route reads, how much, and what it makes of the answer. */
#include "core/route_internal.h"

enum {
    MOST_ROWS_A_READ = 8192,
    MOST_NUMBERS_A_READ = 1 << 19, /* Rows of other lanes and transports take time to skip, too. */
    MOST_SPILLS = 64,
    EMPTY_READS_TO_SLEEP = 3,
    MOST_EMPTY_READS = 30, /* The pause doubles with each. */
};
#define SHORTEST_PAUSE (MILLISECOND * 2 / 5)
#define LONGEST_BUSY_PAUSE (20 * MILLISECOND)
#define PAUSE_A_ROW 150 /* Under load, fewer and larger reads leave the database to the writers. */
#define REVIEW_INTERVAL SECOND
/* With nothing parked. A parking of its own, a new lane and an operator's order each bring a review at once. */
#define QUIET_REVIEW_INTERVAL (10 * SECOND)
#define SAMPLE_INTERVAL SECOND
#define SPILL_AFTER SECOND

static size_t free_bytes(const Route *route)
{
    return route->limits.max_bytes - MIN(route->window.bytes, route->limits.max_bytes);
}

static uint32_t free_slots(const Route *route)
{
    return route->limits.max_events - MIN(route->window.count, route->limits.max_events);
}

/* A read is worth its round trip once a quarter of the window is free. */
static bool has_room(const Route *route)
{
    return free_bytes(route) > route->limits.max_bytes / 4 && free_slots(route) > route->limits.max_events / 4;
}

/* Retries come on top of a full window, which fresh events could otherwise keep full for ever. */
static uint32_t retry_slots(const Route *route)
{
    uint32_t most = route->limits.max_events / 4 + 1;
    bool within_memory = route->window.bytes < route->limits.max_bytes || route->window.retries == 0;
    return within_memory ? most - MIN(route->window.retries, most) : 0;
}

static bool may_read(const Route *route)
{
    return route->lanes && !route->reading && !(route->must_empty && route->window.outdated);
}

Micros route_read_deadline(const Route *route)
{
    if (!may_read(route))
        return NEVER;
    Micros spill_at = route->full_since == NEVER ? 0 : route->full_since + SPILL_AFTER;
    Micros read_at = has_room(route) ? route->read_at : spill_at;
    return MAX(route->retry_at, MIN(MIN(route->review_at, route->recheck_at), read_at));
}

static void spill_crowded_keys(Route *route)
{
    uint32_t keep = route->window.count / 128 + 1, crowded = 2 * keep;
    GHashTableIter keys;
    g_hash_table_iter_init(&keys, route->window.keys);
    for (KeyQueue *key; route->spills->len < MOST_SPILLS && g_hash_table_iter_next(&keys, (void **)&key, NULL);) {
        if (key->spilled || key->length <= MAX(crowded, key->sent))
            continue;
        int64_t lowest = window_truncate(&route->window, key, MAX(keep, key->sent));
        Spill spill = {key, MIN(lowest - 1, route->cursor.floor)};
        g_array_append_val(route->spills, spill);
        key->spilled = true;
    }
}

/* A few slow keys must not keep all others out of a window whose transport could send more. */
static void watch_for_crowding(Route *route, Micros now)
{
    if (has_room(route)) {
        route->full_since = NEVER;
    } else if (route->full_since == NEVER) {
        route->full_since = now;
    } else if (now >= route->full_since + SPILL_AFTER) {
        route->full_since = now;
        if (!route->window.turns[TURN_UNTRIED].length && gate_allowance(route->gate, now) > 0)
            spill_crowded_keys(route);
    }
}

static Read *begin_read(Route *route, ReadKind kind, uint32_t slots, Micros now)
{
    Read *read = g_new(Read, 1);
    size_t max_bytes = MIN(free_bytes(route), route->limits.max_bytes / 3);
    *read = (Read){.kind = kind,
                   .is_first = !route->cursor.last.writers,
                   .lanes = route->lanes,
                   .max_rows = MIN(MIN(slots, route->row_limit), max_bytes / route->row_bytes + 1),
                   .max_bytes = max_bytes,
                   .in_hand = g_array_new(false, false, sizeof(int64_t)),
                   .versions = g_array_new(false, false, sizeof(RowVersion)),
                   .asked_at = now,
                   .ended_through = cursor_has_sleepers(&route->cursor) ? SEQ_START : route->cursor.final,
                   .floor = route->cursor.floor,
                   .spilled = g_array_new(false, false, sizeof(int64_t)),
                   .events = g_ptr_array_new(),
                   .through = SEQ_END,
                   .released = SEQ_END,
                   .next_due = NEVER};
    if (kind == READ_RECHECK || policy_tracks_doubt(route->gate->policy))
        window_list_versions(&route->window, read->versions);
    if (kind == READ_PENDING || (kind == READ_REVIEW && route->window.retries))
        window_list(&route->window, kind == READ_PENDING ? read->floor : SEQ_START, read->in_hand);
    route->reading = true;
    route->must_empty = false;
    if (kind != READ_RECHECK)
        route->review_yields = kind == READ_REVIEW;
    return read;
}

static Read *begin_pending_read(Route *route, Micros now)
{
    const Cursor *cursor = &route->cursor;
    Read *read = begin_read(route, READ_PENDING, MIN(free_slots(route), route->limits.max_events / 3 + 1), now);
    /* Before the first sample, nothing tells how far behind it is. */
    bool far_behind = read->is_first || (double)cursor->final - (double)cursor->floor > MOST_NUMBERS_A_READ;
    read->ceiling = far_behind ? cursor->floor + MOST_NUMBERS_A_READ : SEQ_END;
    read->any_parked = route->any_parked;
    read->expects_rows = route->more_pending || route->woken;
    read->must_sample = read->is_first || cursor_has_sleepers(cursor) || now >= route->sampled_at + SAMPLE_INTERVAL;
    read->lists_writers = read->must_sample || cursor_lags(cursor);
    for (unsigned i = 0; i < route->spills->len; i++)
        g_array_append_val(read->spilled, g_array_index(route->spills, Spill, i).key->tail->seq);
    route->woken = route->read_again = false;
    return read;
}

Read *route_next_read(Route *route, Micros now)
{
    if (!may_read(route) || now < route->retry_at)
        return NULL;
    watch_for_crowding(route, now);
    if (now >= route->recheck_at)
        return begin_read(route, READ_RECHECK, 0, now);
    bool read_is_due = now >= route->read_at && has_room(route);
    if (now >= route->review_at && !(read_is_due && route->review_yields)) {
        Read *review = begin_read(route, READ_REVIEW, retry_slots(route), now);
        /* A review fetches few of them, so that they never crowd out the free ones. */
        review->with_charged = route->window.turns[TURN_RETRY].length <= review->max_rows;
        route->review_at = NEVER;
        return review;
    }
    return read_is_due ? begin_pending_read(route, now) : NULL;
}

static void accept_events(Route *route, Read *read)
{
    GPtrArray *events = read->events;
    if (!events->len)
        return;
    route_note_seen(route, read);
    size_t bytes_before = route->window.bytes;
    uint32_t count_before = route->window.count;
    route_read_again_from(route, window_add(&route->window, (Event **)events->pdata, events->len));
    /* Sizes are unknown until rows arrive, so reads grow gradually. */
    if (route->window.count > count_before)
        route->row_bytes = (route->window.bytes - bytes_before) / (route->window.count - count_before);
    route->row_limit = MIN(MAX(route->row_limit, events->len * 4), MOST_ROWS_A_READ);
    g_ptr_array_set_size(events, 0);
}

static void schedule_next_read(Route *route, const Read *read, Micros now)
{
    uint32_t rows = read->events->len;
    route->more_pending = read->through != SEQ_END;
    /* Each release rewinds. With reviews between its steps, a long catch-up might never reach the new rows. */
    route->review_yields = read->through >= read->ceiling && route->more_pending;
    route->empty_reads = rows || route->woken ? 0 : MIN(route->empty_reads + 1, MOST_EMPTY_READS);
    Micros pause = rows ? CLAMP((Micros)rows * PAUSE_A_ROW, SHORTEST_PAUSE, LONGEST_BUSY_PAUSE)
                        : SHORTEST_PAUSE << route->empty_reads;
    route->read_at = route->more_pending || route->read_again ? 0 : now + MIN(pause, route->limits.poll_interval);
}

/* Merges the rows that came with those left out as in hand. One that the sequence did not number proves nothing. */
static void note_rows(Cursor *cursor, const Read *read)
{
    const int64_t *in_hand = (const int64_t *)read->in_hand->data;
    unsigned left = read->in_hand->len;
    for (unsigned i = 0; i < read->events->len; i++) {
        int64_t seq = ((const Event *)read->events->pdata[i])->seq;
        if (seq > read->sample.last_value)
            return;
        for (; left > 0 && in_hand[left - 1] < seq; left--)
            cursor_note_row(cursor, in_hand[left - 1]);
        cursor_note_row(cursor, seq);
    }
}

static void on_pending_read(Route *route, Read *read, bool is_void, Micros now)
{
    Cursor *cursor = &route->cursor;
    bool sampled = read->sample.server_started != 0;
    if (sampled && !cursor_continues(cursor, &read->sample)) {
        route_start_over(route);
        return;
    }
    /* After a reset, this sample may be of the numbering that was left behind. */
    if (is_void && !cursor->last.writers)
        return;
    if (!is_void) {
        if (sampled)
            note_rows(cursor, read);
        cursor_advance(cursor, read->through);
        schedule_next_read(route, read, now);
    }
    if (sampled) {
        if (read->lists_writers)
            route->sampled_at = now;
        int64_t woken_above = cursor_observe(cursor, &read->sample);
        if (woken_above < read->floor)
            is_void = true;
        if (woken_above < cursor->floor || (woken_above != SEQ_END && route->spills->len))
            route_rewind(route, woken_above);
    }
    if (!is_void)
        accept_events(route, read);
}

static void on_review(Route *route, Read *review, bool is_void, Micros now)
{
    route_note_release(route, review->released);
    /* Rows left over are fetched when the next settlement has made room for them. */
    Micros wait = MIN(review->next_due, review->any_parked ? REVIEW_INTERVAL : QUIET_REVIEW_INTERVAL);
    route->review_at = MIN(route->review_at, is_void ? 0 : now + wait);
    if (is_void)
        return;
    route->any_parked = review->any_parked;
    for (unsigned i = 0; i < review->events->len; i++) {
        const Event *event = review->events->pdata[i];
        if (event->was_spared && !gate_was_alive_since(route->gate, event->first_failure_at))
            gate_resume_rejections(route->gate);
    }
    accept_events(route, review);
}

static void end_read(Route *route, Read *read)
{
    for (unsigned i = 0; i < read->events->len; i++)
        event_free(read->events->pdata[i]);
    g_ptr_array_unref(read->events);
    g_array_unref(read->in_hand);
    g_array_unref(read->versions);
    g_array_unref(read->spilled);
    g_clear_pointer(&read->sample.writers, g_array_unref);
    g_free(read);
    route_finish_parkings(route);
}

void route_on_read(Route *route, Read *read, Micros now)
{
    bool is_void = route->read_is_void;
    route->reading = route->read_is_void = false;
    if (read->kind == READ_RECHECK)
        route_on_recheck(route, read, now);
    else if (read->kind == READ_REVIEW)
        on_review(route, read, is_void, now);
    else
        on_pending_read(route, read, is_void, now);
    end_read(route, read);
}

void route_on_read_failed(Route *route, Read *read, Micros now)
{
    route->reading = route->read_is_void = false;
    route_start_over(route);
    route->retry_at = now + DATABASE_RETRY_DELAY;
    route->row_limit = 1; /* In case it was the size of the rows. */
    end_read(route, read);
}

void route_wake(Route *route)
{
    route->woken = route->read_again = true;
    route->empty_reads = 0;
    route->read_at = 0;
}

void route_sleep(Route *route)
{
    if (route_is_asleep(route))
        route->empty_reads = MOST_EMPTY_READS;
    route->read_again = true;
    route->read_at = 0;
}

bool route_is_asleep(const Route *route)
{
    return route->lanes && route->empty_reads >= EMPTY_READS_TO_SLEEP;
}

bool route_is_busy(const Route *route)
{
    return route->lanes && route->empty_reads < EMPTY_READS_TO_SLEEP && has_room(route);
}
