#include "verdict.h"

#include <inttypes.h>

typedef enum Blame {
    BLAME_TOPIC,    /* It would have happened to any event of this topic. */
    BLAME_SIZE,     /* One event of the batch is too large, or their sum is. */
    BLAME_RECORD,   /* Perhaps one event of the batch. */
    BLAME_PRODUCER, /* The producer broke, and a new one will do. */
} Blame;

typedef struct Reading {
    rd_kafka_resp_err_t error;
    Blame blame;
    outboxd_verdict verdict;
    bool broker_alive;
    const char *remedy;
} Reading;

#define CREATE_TOPIC "create the topic, or let the broker create topics"
#define RAISE_LIMIT "raise the topic's max.message.bytes and, beyond 1,000,000 bytes, kafka.message.max.bytes"

static const Reading *read_error(rd_kafka_resp_err_t error)
{
    static const Reading readings[] = {
        {RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, BLAME_SIZE, OUTBOXD_REJECTED, true, RAISE_LIMIT},
        {RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE, BLAME_SIZE, OUTBOXD_REJECTED, true,
         "raise the topic's segment.bytes"},
        {RD_KAFKA_RESP_ERR__QUEUE_FULL, BLAME_SIZE, OUTBOXD_REJECTED, true, "raise kafka.queue.buffering.max.kbytes"},
        {RD_KAFKA_RESP_ERR_INVALID_RECORD, BLAME_RECORD, OUTBOXD_REJECTED, true,
         "a compacted topic needs a key; the broker's log has the details"},
        {RD_KAFKA_RESP_ERR__INVALID_ARG, BLAME_TOPIC, OUTBOXD_REJECTED, true,
         "a topic's name is 1 to 249 ASCII letters, digits, dots, hyphens and underscores"},
        {RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC, BLAME_TOPIC, OUTBOXD_FAILED, true, CREATE_TOPIC},
        {RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION, BLAME_TOPIC, OUTBOXD_FAILED, true, CREATE_TOPIC},
        {RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, BLAME_TOPIC, OUTBOXD_FAILED, true, CREATE_TOPIC},
        {RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION, BLAME_TOPIC, OUTBOXD_FAILED, true,
         "the name is reserved, or differs from another topic's only in dots and underscores"},
        /* Not "alive": a revoked right may cover every topic, and that is an outage. */
        {RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, BLAME_TOPIC, OUTBOXD_FAILED, false,
         "grant the relay's principal Write on the topic"},
        {RD_KAFKA_RESP_ERR__FATAL, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR__DESTROY, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR__PURGE_QUEUE, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR__MSG_TIMED_OUT, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
        {RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED, BLAME_PRODUCER, OUTBOXD_UNAVAILABLE, false, NULL},
    };
    static const Reading otherwise = {RD_KAFKA_RESP_ERR_UNKNOWN, BLAME_RECORD, OUTBOXD_FAILED, false,
                                      "see the broker's log"};
    for (size_t i = 0; i < G_N_ELEMENTS(readings); i++)
        if (readings[i].error == error)
            return &readings[i];
    return &otherwise;
}

static void hand_back(const outboxd_host *host, const outboxd_event *event, bool may_have_arrived)
{
    host->done(host, event, &(outboxd_result){.verdict = OUTBOXD_RETURNED, .may_have_arrived = may_have_arrived});
}

void verdict_return(const outboxd_host *host, const outboxd_event *event)
{
    hand_back(host, event, false);
}

void verdict_charge(const outboxd_host *host, const outboxd_event *event, rd_kafka_resp_err_t error,
                    bool may_have_arrived)
{
    if (event->follows) {
        hand_back(host, event, may_have_arrived);
        return;
    }
    const Reading *meaning = read_error(error);
    char summary[TEXT_BYTES];
    if (error == RD_KAFKA_RESP_ERR__INVALID_ARG)
        g_snprintf(summary, sizeof summary, "invalid topic name: %s", meaning->remedy);
    else if (meaning->blame == BLAME_SIZE)
        g_snprintf(summary, sizeof summary, "too large for topic %s, with a payload of %zu bytes: %s", event->topic,
                   event->payload.size, meaning->remedy);
    else
        g_snprintf(summary, sizeof summary, "topic %s: %s; %s", event->topic, rd_kafka_err2str(error),
                   meaning->remedy ? meaning->remedy : "see outboxd's log");
    const outboxd_result result = {.verdict = meaning->verdict,
                                   .summary = summary,
                                   .may_have_arrived = may_have_arrived,
                                   .destination_alive = meaning->broker_alive};
    host->done(host, event, &result);
}

/* ---- Batches ---- */

static void confirm(const outboxd_host *host, Producer *source, const rd_kafka_message_t *report,
                    rd_kafka_event_t *batch)
{
    char receipt[sizeof "partition , offset " + 32];
    const outboxd_result result = {.verdict = OUTBOXD_CONFIRMED, .summary = host->wants_receipts ? receipt : NULL};
    for (; report; report = rd_kafka_event_message_next(batch)) {
        if (result.summary)
            g_snprintf(receipt, sizeof receipt, "partition %" PRId32 ", offset %" PRId64, report->partition,
                       report->offset);
        host->done(host, producer_release(source, report), &result);
    }
}

static void give_all(const outboxd_host *host, Producer *source, const rd_kafka_message_t *report,
                     rd_kafka_event_t *batch, outboxd_result result)
{
    for (; report; report = rd_kafka_event_message_next(batch)) {
        result.may_have_arrived = rd_kafka_message_status(report) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
        host->done(host, producer_release(source, report), &result);
    }
}

/* Hands the events back for the next producer, unless that is likely to break in the same way. */
static void excuse(const outboxd_host *host, Producer *source, const rd_kafka_message_t *first, rd_kafka_event_t *batch)
{
    char cause[TEXT_BYTES];
    char summary[TEXT_BYTES];
    g_strlcpy(cause, rd_kafka_err2str(first->err), sizeof cause);
    rd_kafka_resp_err_t fatal = rd_kafka_fatal_error(source->client, cause, sizeof cause);
    client_explain(host, cause, summary);
    bool beside_refusal = fatal == RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE && first->err == RD_KAFKA_RESP_ERR__PURGE_QUEUE;
    const outboxd_result result = {
        .verdict = source->acknowledged_ms || beside_refusal ? OUTBOXD_RETURNED : OUTBOXD_UNAVAILABLE,
        .summary = summary,
    };
    give_all(host, source, first, batch, result);
}

static void refuse(const outboxd_host *host, Producer *source, Suspicion *suspects, const rd_kafka_message_t *first,
                   rd_kafka_event_t *batch)
{
    const Reading *meaning = read_error(first->err);
    Blame whose = meaning->blame;
    size_t batch_mates = rd_kafka_event_message_count(batch); /* It counts those that are not yet taken. */
    bool culprit_known = whose == BLAME_TOPIC || batch_mates == 0;
    size_t total_bytes = 0;
    size_t largest_bytes = 0;
    for (const rd_kafka_message_t *report = first; report; report = rd_kafka_event_message_next(batch)) {
        const outboxd_event *event = producer_release(source, report);
        size_t size = suspicion_size(event);
        total_bytes += size;
        largest_bytes = MAX(largest_bytes, size);
        /* The refusal may answer librdkafka's retry of a request that did arrive. But what the broker rejects for its
         * content, it has rejected every time. */
        bool may_have_arrived = meaning->verdict != OUTBOXD_REJECTED &&
                                rd_kafka_message_status(report) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
        if (culprit_known)
            verdict_charge(host, event, first->err, may_have_arrived);
        else
            hand_back(host, event, may_have_arrived);
    }

    const char *topic = rd_kafka_topic_name(first->rkt);
    if (whose == BLAME_RECORD)
        suspicion_note_refusal(suspects, topic, client_now_ms());
    if (whose == BLAME_SIZE && suspicion_note_oversize(suspects, topic, total_bytes, largest_bytes, client_now_ms()))
        host->log(host, OUTBOXD_LOG_WARNING,
                  "topic %s refused a batch of about %zu bytes, so its batches are cut to %zu for a while; raise its "
                  "max.message.bytes, or set kafka.batch.size below that",
                  topic, total_bytes, suspects->batch_bytes);
}

void verdict_on_batch(const outboxd_host *host, Producer *source, Suspicion *suspects, rd_kafka_event_t *batch)
{
    /* librdkafka also reports success, with no offset, when it only infers it from a later batch's. That is wrong if
     * the broker had no state for this producer. */
    static const outboxd_result unproven = {
        .verdict = OUTBOXD_UNAVAILABLE,
        .summary = "Kafka acknowledged a batch without an offset",
    };
    const rd_kafka_message_t *first = rd_kafka_event_message_next(batch);
    bool delivered = !first->err && first->offset >= 0;
    producer_note_batch(source, first, delivered);
    if (delivered)
        confirm(host, source, first, batch);
    else if (!first->err)
        give_all(host, source, first, batch, unproven);
    else if (read_error(first->err)->blame == BLAME_PRODUCER)
        excuse(host, source, first, batch);
    else
        refuse(host, source, suspects, first, batch);
}
