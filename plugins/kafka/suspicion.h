/* What a refused batch teaches about its topic. The broker refuses a batch whole and does not say for which record,
 * so the events that may be to blame are sent singly for a while, and the rest go on in batches. */
#pragma once

#include "producer.h"

typedef struct Suspicion {
    GHashTable *topics;
    size_t batch_bytes; /* For PRODUCER_SMALL_BATCHES: what fits the most limited topic, as far as we know. */
} Suspicion;

void suspicion_init(Suspicion *self);
void suspicion_fini(Suspicion *self);

/* About how many bytes an event takes in a batch. */
size_t suspicion_size(const outboxd_event *event);

/* A batch of `total_bytes`, whose largest event has `largest_bytes`, was over the topic's limit. Returns whether
 * the topic gets smaller batches for it. */
bool suspicion_note_oversize(Suspicion *self, const char *topic, size_t total_bytes, size_t largest_bytes,
                             int64_t now_ms);

/* A batch was refused for another reason. */
void suspicion_note_refusal(Suspicion *self, const char *topic, int64_t now_ms);

/* Which producer should send this event. */
ProducerKind suspicion_route(const Suspicion *self, const outboxd_event *event, int64_t now_ms);

/* Forgets old lessons, since a topic's limit may be raised. Returns whether any are left. */
bool suspicion_expire(Suspicion *self, int64_t now_ms);
