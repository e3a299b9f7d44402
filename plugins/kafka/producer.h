/* One librdkafka producer, with its topic handles and the events that it holds. It gives no verdicts.
 *
 * librdkafka retries transient errors for ever and in order. It never expires a message, because the next one would
 * overtake it: the only way to take an event back is to free the whole producer.
 */
#pragma once

#include "client.h"

#include <glib.h>

typedef enum ProducerKind {
    /* Idempotent, in batches. A batch that the broker refuses is a fatal error, so nothing follows the gap. */
    PRODUCER_BATCHING,
    /* The same, for topics whose size limit is below batch.size. */
    PRODUCER_SMALL_BATCHES,
    /* One record a request, so a refusal names its event, and harms no other. It does not keep order. */
    PRODUCER_SINGLY,
    PRODUCER_KINDS,
} ProducerKind;

typedef struct ProducerTopic ProducerTopic;

/* Where an event went, for the rest of its run. */
typedef struct Placement {
    ProducerKind kind;
    ProducerTopic *topic;
    int32_t partition; /* RD_KAFKA_PARTITION_UA until the topic's partitions are known, and with no key. */
} Placement;

/* The time, read once for a batch of events. */
typedef struct Moment {
    int64_t monotonic_ms;
    int64_t unix_ms;
} Moment;

typedef struct Producer {
    rd_kafka_t *client;
    bool stamps_creation;      /* A record's timestamp is the event's own time. */
    rd_kafka_queue_t *reports; /* Delivery reports, a batch to an event; errors; the log. */
    GHashTable *topics;
    ProducerTopic *last_topic;
    GQueue flights;                  /* Events without a report, oldest first. */
    _Atomic int64_t last_request_ms; /* When a Produce request last went out. */
    int64_t acknowledged_ms;         /* When a batch was last acknowledged, or 0. */
    int64_t newest_acknowledged_ms;  /* When the newest of those batches was queued. */
    int64_t throttled_until_ms;      /* A broker's quota keeps us waiting until then. */
    bool login_refused;
    char last_error[TEXT_BYTES]; /* Empty after a delivery. */
} Producer;

bool producer_check(const outboxd_host *host);

/* `*event_fd` becomes readable when there are reports. `batch_bytes` is for PRODUCER_SMALL_BATCHES. Returns NULL with
 * the cause in `problem`. */
Producer *producer_new(const outboxd_host *host, ProducerKind kind, size_t batch_bytes, const int *event_fd,
                       char problem[TEXT_BYTES]);

/* Stops all sending, then gives each event without a report the verdict `abandoned`, unless that is NULL.
 * It fills in `may_have_arrived`. */
void producer_free(Producer *self, const outboxd_host *host, const outboxd_result *abandoned);

/* Queues an event, whose payload is borrowed until its report. `place` is filled in if its topic is NULL, and
 * followed otherwise. After an error the producer does not hold the event. */
rd_kafka_resp_err_t producer_send(Producer *self, const outboxd_event *event, const Moment *now, Placement *place);

/* Whether the broker would refuse a record of this place that follows a lost one. */
bool producer_keeps_order(const Placement *place, const Moment *now);

/* Notes how a batch ended, given its first report. */
void producer_note_batch(Producer *self, const rd_kafka_message_t *first, bool delivered);

/* Returns the event that a report is about, which the producer then no longer holds. */
const outboxd_event *producer_release(Producer *self, const rd_kafka_message_t *report);

/* Since when the oldest event without a report has come no nearer to one. There must be such an event. While a quota
 * keeps the producer waiting, this lies ahead. */
int64_t producer_waiting_since_ms(const Producer *self, int64_t timeout_ms);

bool producer_is_connected(Producer *self);
