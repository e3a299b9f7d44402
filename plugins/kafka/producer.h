/* One librdkafka producer, with its topic handles and the events that it holds. It gives no verdicts.
 *
 * librdkafka retries transient errors for ever and in order. It never expires a message, because the next one would
 * overtake it: the only way to take an event back is to free the whole producer.
 */
#ifndef KAFKA_PRODUCER_H
#define KAFKA_PRODUCER_H

#include "client.h"

#include <glib.h>

typedef enum producer_kind {
    /* Idempotent, in batches. A batch that the broker refuses is a fatal error, so nothing follows the gap. */
    PRODUCER_BATCHING,
    /* The same, for topics whose size limit is below batch.size. */
    PRODUCER_SMALL_BATCHES,
    /* One record a request, so a refusal names its event, and harms no other. It does not keep order. */
    PRODUCER_SINGLY,
    PRODUCER_KINDS,
} producer_kind;

typedef struct producer_topic producer_topic;

/* Where an event went, for the rest of its run. */
typedef struct placement {
    producer_kind kind;
    producer_topic *topic;
    int32_t partition; /* RD_KAFKA_PARTITION_UA until the topic's partitions are known, and with no key. */
} placement;

/* The time, read once for a batch of events. */
typedef struct moment {
    int64_t monotonic_ms;
    int64_t unix_ms;
} moment;

typedef struct producer {
    rd_kafka_t *client;
    rd_kafka_queue_t *reports; /* Delivery reports, a batch to an event; errors; the log. */
    GHashTable *topics;
    producer_topic *last_topic;
    GQueue flights;                  /* Events without a report, oldest first. */
    _Atomic int64_t last_request_ms; /* When a Produce request last went out. */
    bool has_delivered;
    char last_error[TEXT_BYTES]; /* Empty after a delivery. */
} producer;

bool producer_check(const outboxd_host *host);

/* `*event_fd` becomes readable when there are reports. `batch_bytes` is for PRODUCER_SMALL_BATCHES. Returns NULL with
 * the cause in `problem`. */
producer *producer_new(const outboxd_host *host, producer_kind kind, size_t batch_bytes, const int *event_fd,
                       char problem[TEXT_BYTES]);

/* Stops all sending, then gives each event without a report the verdict `abandoned`, unless that is NULL.
 * It fills in `may_have_arrived`. */
void producer_free(producer *self, const outboxd_host *host, const outboxd_result *abandoned);

/* Queues an event, whose payload is borrowed until its report. `place` is filled in if its topic is NULL, and
 * followed otherwise. After an error the producer does not hold the event. */
rd_kafka_resp_err_t producer_send(producer *self, const outboxd_event *event, const moment *now, placement *place);

/* Whether the broker would refuse a record of this place that follows a lost one. */
bool producer_keeps_order(const placement *place, const moment *now);

/* Notes how a batch ended, given its first report. */
void producer_note_batch(producer *self, const rd_kafka_message_t *first, bool delivered);

/* Returns the event that a report is about, which the producer then no longer holds. */
const outboxd_event *producer_release(producer *self, const rd_kafka_message_t *report);

/* When the oldest event without a report was queued. There must be one. */
int64_t producer_oldest_ms(const producer *self);

bool producer_is_connected(producer *self);

#endif
