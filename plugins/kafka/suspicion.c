#include "suspicion.h"

#include <string.h>

enum {
    REFUSAL_LASTS_MS = 3 * 1000,
    OVERSIZE_LASTS_MS = 10 * 60 * 1000,
    RECORD_FRAMING_BYTES = 32,
    BATCH_DIVISOR = 4,
};

typedef struct Lesson {
    int64_t all_until_ms;   /* Until then, every event is suspect. */
    int64_t large_until_ms; /* Until then, those of `large_bytes` or more are. */
    size_t large_bytes;
    int64_t small_batches_until_ms;
} Lesson;

void suspicion_init(Suspicion *self)
{
    *self = (Suspicion){.topics = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
}

void suspicion_fini(Suspicion *self)
{
    g_hash_table_unref(self->topics);
}

static Lesson *lesson_of(Suspicion *self, const char *topic)
{
    Lesson *known = g_hash_table_lookup(self->topics, topic);
    if (!known) {
        known = g_new0(Lesson, 1);
        g_hash_table_insert(self->topics, g_strdup(topic), known);
    }
    return known;
}

size_t suspicion_size(const outboxd_event *event)
{
    size_t size = RECORD_FRAMING_BYTES + event->key.size + event->payload.size + 2 * strlen(event->id);
    if (event->type)
        size += strlen(event->type);
    for (size_t i = 0; i < event->header_count; i++)
        size += strlen(event->headers[i].name) + strlen(event->headers[i].value);
    return size;
}

bool suspicion_note_oversize(Suspicion *self, const char *topic, size_t total_bytes, size_t largest_bytes,
                             int64_t now_ms)
{
    Lesson *known = lesson_of(self, topic);
    if (largest_bytes >= total_bytes / 2) {
        size_t large_bytes = largest_bytes - largest_bytes / 4;
        known->large_bytes = now_ms < known->large_until_ms ? MIN(known->large_bytes, large_bytes) : large_bytes;
        known->large_until_ms = now_ms + OVERSIZE_LASTS_MS;
        return false;
    }
    /* No event stands out, so each may be fine. */
    size_t smaller = total_bytes / BATCH_DIVISOR;
    self->batch_bytes = self->batch_bytes > 0 ? MIN(self->batch_bytes, smaller) : smaller;
    known->small_batches_until_ms = now_ms + OVERSIZE_LASTS_MS;
    return true;
}

void suspicion_note_refusal(Suspicion *self, const char *topic, int64_t now_ms)
{
    lesson_of(self, topic)->all_until_ms = now_ms + REFUSAL_LASTS_MS;
}

ProducerKind suspicion_route(const Suspicion *self, const outboxd_event *event, int64_t now_ms)
{
    const Lesson *known = g_hash_table_size(self->topics) > 0 ? g_hash_table_lookup(self->topics, event->topic) : NULL;
    if (!known)
        return PRODUCER_BATCHING;
    if (now_ms < known->all_until_ms || (now_ms < known->large_until_ms && suspicion_size(event) >= known->large_bytes))
        return PRODUCER_SINGLY;
    return now_ms < known->small_batches_until_ms ? PRODUCER_SMALL_BATCHES : PRODUCER_BATCHING;
}

static gboolean is_stale(void *topic G_GNUC_UNUSED, void *value, void *now_ms)
{
    const Lesson *known = value;
    int64_t until_ms = MAX(known->large_until_ms, known->small_batches_until_ms);
    return *(const int64_t *)now_ms >= MAX(until_ms, known->all_until_ms);
}

bool suspicion_expire(Suspicion *self, int64_t now_ms)
{
    g_hash_table_foreach_remove(self->topics, is_stale, &now_ms);
    if (g_hash_table_size(self->topics) > 0)
        return true;
    self->batch_bytes = 0;
    return false;
}
