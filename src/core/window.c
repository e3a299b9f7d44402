#include "core/window.h"

static unsigned hash_key(const void *key)
{
    return ((const KeyQueue *)key)->hash;
}

static gboolean same_key(const void *left, const void *right)
{
    return strcmp(((const KeyQueue *)left)->name, ((const KeyQueue *)right)->name) == 0;
}

void window_init(Window *window)
{
    *window = (Window){.keys = g_hash_table_new_full(hash_key, same_key, g_free, NULL)};
}

void window_fini(Window *window)
{
    while (window->lowest) {
        Event *event = window->lowest;
        if (event->key && !event->key->name)
            g_free(event->key);
        window_release(window, event);
    }
    g_hash_table_unref(window->keys);
}

KeyQueue *window_find_key(const Window *window, const Event *event)
{
    KeyQueue wanted = {.name = event->view.key.data, .hash = event->key_hash};
    return wanted.name ? g_hash_table_lookup(window->keys, &wanted) : NULL;
}

static KeyQueue *queue_for(Window *window, const Event *event)
{
    outboxd_bytes name = event->view.key;
    KeyQueue *key = window_find_key(window, event);
    if (key)
        return key;
    key = g_malloc(sizeof *key + name.size + 1);
    *key = (KeyQueue){.hash = event->key_hash};
    key->link.data = key;
    if (name.data) {
        key->name = memcpy(key + 1, name.data, name.size + 1);
        g_hash_table_add(window->keys, key);
    }
    return key;
}

/* `below` is NULL, or an event in hand with a lower seq. */
static void take_in_hand(Window *window, Event *event, Event *below)
{
    for (Event *next; (next = below ? below->higher : window->lowest) && next->seq < event->seq;)
        below = next;
    event->lower = below;
    event->higher = below ? below->higher : window->lowest;
    *(below ? &below->higher : &window->lowest) = event;
    *(event->higher ? &event->higher->lower : &window->highest) = event;
    event->epoch = window->epoch;
    window->count++;
    window->bytes += event->size_bytes;
    window->retries += event->parked;
}

int64_t window_add(Window *window, Event **events, size_t count)
{
    Event *below = window->highest;
    while (count > 0 && below && below->seq > events[0]->seq)
        below = below->lower;
    int64_t uncovered = INT64_MAX;
    for (size_t i = 0; i < count; i++) {
        Event *event = events[i];
        events_prefetch((void **)events, i, count);
        take_in_hand(window, event, below);
        KeyQueue *key = queue_for(window, event);
        if (key->parking || key->spilled) {
            if (key->parking && event->seq < key->parking_seq)
                uncovered = MIN(uncovered, event->seq);
            window_release(window, event);
            continue;
        }
        below = event;
        event->key = key;
        *(key->tail ? &key->tail->next : &key->head) = event;
        key->tail = event;
        if (key->length++ == 0)
            window_update(window, key);
    }
    return uncovered;
}

Event *window_pop(KeyQueue *key)
{
    Event *event = key->head;
    key->head = g_steal_pointer(&event->next);
    if (--key->length == 0)
        key->tail = NULL;
    event->key = NULL;
    return event;
}

void window_release(Window *window, Event *event)
{
    *(event->lower ? &event->lower->higher : &window->lowest) = event->higher;
    *(event->higher ? &event->higher->lower : &window->highest) = event->lower;
    window->count--;
    window->bytes -= event->size_bytes;
    window->retries -= event->parked;
    window->outdated -= event->epoch != window->epoch;
    event_free(event);
}

int64_t window_truncate(Window *window, KeyQueue *key, uint32_t keep)
{
    if (keep >= key->length)
        return INT64_MAX;
    Event **cut = &key->head;
    key->tail = NULL;
    for (key->length = 0; key->length < keep; key->length++) {
        key->tail = *cut;
        cut = &key->tail->next;
    }
    int64_t lowest = INT64_MAX;
    for (Event *event = g_steal_pointer(cut), *next; event; event = next) {
        next = event->next;
        lowest = MIN(lowest, event->seq);
        window_release(window, event);
    }
    return lowest;
}

static GQueue *line_for(Window *window, const KeyQueue *key)
{
    if (!key->head || key->sent)
        return NULL;
    if (key->head->needs_token)
        return &window->turns[TURN_RETRY];
    return &window->turns[key->head->put_back || key->head->parked ? TURN_PUT_BACK : TURN_UNTRIED];
}

void window_update(Window *window, KeyQueue *key)
{
    GQueue *line = line_for(window, key);
    if (line != key->turn) {
        if (key->turn)
            g_queue_unlink(key->turn, &key->link);
        if (line)
            g_queue_push_tail_link(line, &key->link);
        key->turn = line;
    }
    if (key->head || key->parking)
        return;
    if (key->name)
        g_hash_table_remove(window->keys, key);
    else
        g_free(key);
}

KeyQueue *window_take_turn(Window *window, TurnKind kind, bool newest)
{
    GQueue *line = &window->turns[kind];
    KeyQueue *key = (newest ? g_queue_pop_tail_link(line) : g_queue_pop_head_link(line))->data;
    key->turn = NULL;
    if (line->head)
        event_prefetch(((KeyQueue *)line->head->data)->head);
    return key;
}

void window_return_turn(Window *window, KeyQueue *key)
{
    key->turn = line_for(window, key);
    g_queue_push_head_link(key->turn, &key->link);
}

int64_t window_outdate(Window *window)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    for (Event *event = window->lowest; event; event = event->higher) {
        if (event->key && event->key->head == event)
            g_ptr_array_add(keys, event->key);
    }
    int64_t lowest = INT64_MAX;
    for (unsigned i = 0; i < keys->len; i++) {
        KeyQueue *key = keys->pdata[i];
        int64_t freed = window_truncate(window, key, key->sent);
        lowest = MIN(lowest, freed);
        window_update(window, key);
    }
    window->epoch++;
    window->outdated = window->count;
    return lowest;
}

void window_list(const Window *window, int64_t floor, GArray *seqs)
{
    for (const Event *event = window->highest; event && event->seq > floor; event = event->lower)
        g_array_append_val(seqs, event->seq);
}

void window_list_versions(const Window *window, GArray *versions)
{
    for (const Event *event = window->lowest; event; event = event->higher) {
        RowVersion version = event_version(event);
        g_array_append_val(versions, version);
    }
}
