#include "producer.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* A broker that has no state for a producer accepts any sequence number. An acknowledgement proves that it has;
     * the state expires after producer.id.expiration.ms, a day by default. */
    ACKNOWLEDGEMENT_LASTS_MS = 30 * 1000,
    /* How long events wait for a topic that is being created, and how often librdkafka asks about it. */
    TOPIC_CREATION_MS = 2000,
    TOPIC_QUERY_INTERVAL_MS = 1000,
    TOPIC_NAME_MAX = 249,
    PRODUCE_API_KEY = 0,
};

typedef struct Partition {
    int64_t ordered_until_ms;
    int64_t acknowledged_ms;
} Partition;

struct ProducerTopic {
    rd_kafka_topic_t *handle;
    GArray *partitions; /* Of Partition, up to the highest that has acknowledged. */
    char name[];
};

typedef struct Flight {
    GList link; /* Its data is the event. */
    const ProducerTopic *topic;
    int64_t queued_ms;
    _Atomic int32_t partition; /* The partitioner runs on a thread of librdkafka's if it had to wait for metadata. */
} Flight;

/* ---- Configuration ---- */

#define FOR_ORDER "a key's events could overtake each other"

static rd_kafka_conf_t *configure(const outboxd_host *host)
{
    /* An unknown topic must be reported as such before its events time out. */
    int64_t creation_ms = CLAMP(host->timeout_ms / 2 - TOPIC_QUERY_INTERVAL_MS, 0, TOPIC_CREATION_MS);
    g_autofree char *creation = g_strdup_printf("%d", (int)creation_ms);
    const Property properties[] = {
        {"acks", "all", "an event is deleted once it is acknowledged, so every in-sync replica must have it"},
        {"enable.idempotence", "true", FOR_ORDER},
        {"enable.gapless.guarantee", "true", FOR_ORDER},
        {"retries", "2147483647", FOR_ORDER},
        {"queuing.strategy", NULL, FOR_ORDER},
        {"message.timeout.ms", "0", FOR_ORDER " (the `timeout` key sets the deadline)"},
        {"partitioner", "murmur2_random", "keys are partitioned as Java clients do"},
        {"transactional.id", NULL, "events are not sent in Kafka transactions"},
        {"delivery.report.only.error", "false", "an event is settled by its delivery report"},
        /* Safe only because of `producer_keeps_order`; docs/kafka.md has the argument. */
        {"max.in.flight", "5", NULL},
        {"linger.ms", "0", NULL}, /* Batches form while the request before is under way. */
        {"sticky.partitioning.linger.ms", "10", NULL},
        {"queue.buffering.max.messages", "10000000", NULL}, /* The host bounds what is in flight. */
        {"allow.auto.create.topics", "true", NULL},
        {"topic.metadata.propagation.max.ms", creation, NULL},
        {0},
    };
    return client_configure(host, properties);
}

bool producer_check(const outboxd_host *host)
{
    return client_check(host, RD_KAFKA_PRODUCER, configure(host));
}

/* A plain close() would let the kernel go on sending a request that we have given up. */
static int reset_connection(int fd, void *opaque G_GNUC_UNUSED)
{
    const struct linger discard = {.l_onoff = 1, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
    return close(fd);
}

static rd_kafka_resp_err_t on_request_sent(rd_kafka_t *client G_GNUC_UNUSED, int fd G_GNUC_UNUSED,
                                           const char *broker G_GNUC_UNUSED, int32_t broker_id G_GNUC_UNUSED,
                                           int16_t api_key, int16_t api_version G_GNUC_UNUSED,
                                           int32_t request_id G_GNUC_UNUSED, size_t size G_GNUC_UNUSED, void *opaque)
{
    Producer *self = opaque;
    if (api_key == PRODUCE_API_KEY)
        atomic_store(&self->last_request_ms, client_now_ms());
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t on_new_client(rd_kafka_t *client, const rd_kafka_conf_t *conf G_GNUC_UNUSED, void *opaque,
                                         char *problem G_GNUC_UNUSED, size_t problem_size G_GNUC_UNUSED)
{
    return rd_kafka_interceptor_add_on_request_sent(client, "outboxd", on_request_sent, opaque);
}

/* Under a quota, the broker answers and then reads nothing more for a while. This runs as the reports are taken. */
static void on_throttled(rd_kafka_t *client G_GNUC_UNUSED, const char *broker G_GNUC_UNUSED,
                         int32_t broker_id G_GNUC_UNUSED, int throttle_ms, void *opaque)
{
    Producer *self = opaque;
    if (throttle_ms > 0)
        self->throttled_until_ms = MAX(self->throttled_until_ms, client_now_ms() + throttle_ms);
}

/* ---- Topics ---- */

static int32_t choose_partition(const rd_kafka_topic_t *topic, const void *key, size_t key_size, int32_t partitions,
                                void *topic_opaque, void *message_opaque)
{
    Flight *sent = message_opaque;
    int32_t partition =
        rd_kafka_msg_partitioner_murmur2_random(topic, key, key_size, partitions, topic_opaque, message_opaque);
    atomic_store_explicit(&sent->partition, partition, memory_order_relaxed);
    return partition;
}

static bool is_topic_name(const char *name)
{
    size_t length = strspn(name, TOPIC_CHARACTERS);
    return length > 0 && length <= TOPIC_NAME_MAX && !name[length] && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static ProducerTopic *topic_new(rd_kafka_t *client, const char *name)
{
    if (!is_topic_name(name))
        return NULL;
    size_t name_size = strlen(name) + 1;
    ProducerTopic *topic = g_malloc(sizeof *topic + name_size);
    memcpy(topic->name, name, name_size);
    rd_kafka_topic_conf_t *conf = rd_kafka_default_topic_conf_dup(client);
    rd_kafka_topic_conf_set_opaque(conf, topic);
    rd_kafka_topic_conf_set_partitioner_cb(conf, choose_partition);
    topic->handle = rd_kafka_topic_new(client, name, conf);
    if (!topic->handle) {
        g_free(topic);
        return NULL;
    }
    topic->partitions = g_array_new(FALSE, TRUE, sizeof(Partition));
    return topic;
}

static void topic_free(void *data)
{
    ProducerTopic *topic = data;
    rd_kafka_topic_destroy(topic->handle);
    g_array_unref(topic->partitions);
    g_free(topic);
}

static ProducerTopic *find_topic(Producer *self, const char *name)
{
    if (self->last_topic && strcmp(self->last_topic->name, name) == 0)
        return self->last_topic;
    ProducerTopic *topic = g_hash_table_lookup(self->topics, name);
    if (!topic && (topic = topic_new(self->client, name)))
        g_hash_table_insert(self->topics, topic->name, topic);
    self->last_topic = topic;
    return topic;
}

static Partition partition_of(const ProducerTopic *topic, int32_t number)
{
    bool known = number >= 0 && (guint)number < topic->partitions->len;
    return known ? g_array_index(topic->partitions, Partition, number) : (Partition){0};
}

bool producer_keeps_order(const Placement *place, const Moment *now)
{
    return now->monotonic_ms < partition_of(place->topic, place->partition).ordered_until_ms;
}

void producer_note_batch(Producer *self, const rd_kafka_message_t *first, bool delivered)
{
    const ProducerTopic *topic = rd_kafka_topic_opaque(first->rkt);
    GArray *partitions = topic->partitions;
    if (!delivered) {
        g_array_set_size(partitions, 0);
        return;
    }
    if ((guint)first->partition >= partitions->len)
        g_array_set_size(partitions, (guint)first->partition + 1);
    const Flight *sent = first->_private;
    self->acknowledged_ms = client_now_ms();
    self->newest_acknowledged_ms = MAX(self->newest_acknowledged_ms, sent->queued_ms);
    /* Order is counted from before the broker wrote it, so that a pause of this process cannot stretch it. */
    g_array_index(partitions, Partition, first->partition) =
        (Partition){sent->queued_ms + ACKNOWLEDGEMENT_LASTS_MS, self->acknowledged_ms};
    self->last_error[0] = '\0';
}

/* ---- Life ---- */

Producer *producer_new(const outboxd_host *host, ProducerKind kind, size_t batch_bytes, const int *event_fd,
                       char problem[TEXT_BYTES])
{
    rd_kafka_conf_t *conf = configure(host);
    if (!conf) {
        g_strlcpy(problem, "the kafka.* settings are refused", TEXT_BYTES);
        return NULL;
    }
    rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR);
    rd_kafka_conf_set_closesocket_cb(conf, reset_connection);
    if (kind == PRODUCER_SINGLY) {
        client_override(conf, "enable.idempotence", "false");
        client_override(conf, "enable.gapless.guarantee", "false");
        client_override(conf, "batch.num.messages", "1");
        client_override(conf, "max.in.flight", "1000");
    } else if (kind == PRODUCER_SMALL_BATCHES) {
        g_autofree char *size = g_strdup_printf("%zu", batch_bytes);
        client_override(conf, "batch.size", size);
    }
    Producer *self = g_new0(Producer, 1);
    rd_kafka_conf_set_opaque(conf, self);
    rd_kafka_conf_set_throttle_cb(conf, on_throttled);
    rd_kafka_conf_interceptor_add_on_new(conf, "outboxd", on_new_client, self);
    self->client = client_new(host, RD_KAFKA_PRODUCER, conf, problem);
    if (!self->client) {
        g_free(self);
        return NULL;
    }
    self->stamps_creation = g_str_equal(host->option(host, "timestamp"), "created");
    self->reports = rd_kafka_queue_get_main(self->client);
    self->topics = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, topic_free);
    client_signal(self->reports, event_fd);
    return self;
}

void producer_free(Producer *self, const outboxd_host *host, const outboxd_result *abandoned)
{
    /* No purge first: it empties a partition's queues one by one, and what is left may go out meanwhile. */
    client_signal(self->reports, NULL);
    rd_kafka_queue_destroy(self->reports);
    g_hash_table_unref(self->topics);
    rd_kafka_destroy(self->client);
    for (GList *link; (link = g_queue_pop_head_link(&self->flights)); g_free(link)) {
        if (!abandoned)
            continue;
        outboxd_result result = *abandoned;
        result.may_have_arrived = ((Flight *)link)->queued_ms <= atomic_load(&self->last_request_ms);
        host->done(host, link->data, &result);
    }
    g_free(self);
}

bool producer_is_connected(Producer *self)
{
    /* With a connection, this ends in an answer or a timeout. */
    return client_ask_broker(self->client, 1) != RD_KAFKA_RESP_ERR__TRANSPORT;
}

/* ---- Events ---- */

/* Kafka's header names are case-sensitive, and consumers look for these in lower case. */
static const char *usual_spelling(const char *name)
{
    static const char *const understood[] = {"content-type", "correlation-id", "traceparent"};
    for (size_t i = 0; i < G_N_ELEMENTS(understood); i++)
        if (g_ascii_strcasecmp(name, understood[i]) == 0)
            return understood[i];
    return name;
}

static rd_kafka_headers_t *headers_of(const outboxd_event *event)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(3 + event->header_count);
    ssize_t id_size = (ssize_t)strlen(event->id);
    rd_kafka_header_add(headers, "id", sizeof "id" - 1, event->id, id_size);
    rd_kafka_header_add(headers, "message-id", sizeof "message-id" - 1, event->id, id_size);
    if (event->type)
        rd_kafka_header_add(headers, "type", sizeof "type" - 1, event->type, -1);
    for (size_t i = 0; i < event->header_count; i++) {
        const outboxd_header *own = &event->headers[i];
        if (g_ascii_strcasecmp(own->name, "id") != 0 && g_ascii_strcasecmp(own->name, "message-id") != 0)
            rd_kafka_header_add(headers, usual_spelling(own->name), -1, own->value, -1);
    }
    return headers;
}

rd_kafka_resp_err_t producer_send(Producer *self, const outboxd_event *event, const Moment *now, Placement *place)
{
    if (!place->topic) {
        place->topic = find_topic(self, event->topic);
        place->partition = RD_KAFKA_PARTITION_UA;
    }
    if (!place->topic)
        return RD_KAFKA_RESP_ERR__INVALID_ARG;

    Flight *sent = g_new(Flight, 1);
    sent->link = (GList){.data = (void *)event};
    sent->topic = place->topic;
    sent->queued_ms = now->monotonic_ms;
    atomic_init(&sent->partition, place->partition);
    rd_kafka_headers_t *headers = headers_of(event);
    outboxd_bytes key = event->key;
    g_autofree unsigned char *key_bytes = event->key_is_hex ? g_malloc(key.size / 2) : NULL;
    if (key_bytes)
        key = (outboxd_bytes){(const char *)key_bytes, outboxd_key_from_hex(key, key_bytes)};
    /* To librdkafka, 0 means now; and Kafka has no times before 1970. */
    int64_t timestamp_ms = self->stamps_creation ? MAX(event->created_at_us / 1000, 1) : now->unix_ms;
    rd_kafka_resp_err_t error = rd_kafka_producev(
        self->client, RD_KAFKA_V_RKT(place->topic->handle), RD_KAFKA_V_PARTITION(place->partition),
        RD_KAFKA_V_KEY(key.data, key.size), RD_KAFKA_V_VALUE((void *)event->payload.data, event->payload.size),
        RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_TIMESTAMP(timestamp_ms), RD_KAFKA_V_OPAQUE(sent), RD_KAFKA_V_END);
    if (error) {
        rd_kafka_headers_destroy(headers);
        g_free(sent);
        return error;
    }
    g_queue_push_tail_link(&self->flights, &sent->link);
    place->partition = atomic_load_explicit(&sent->partition, memory_order_relaxed);
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

const outboxd_event *producer_release(Producer *self, const rd_kafka_message_t *report)
{
    Flight *sent = report->_private;
    const outboxd_event *event = sent->link.data;
    g_queue_unlink(&self->flights, &sent->link);
    g_free(sent);
    return event;
}

int64_t producer_waiting_since_ms(const Producer *self, int64_t timeout_ms)
{
    const Flight *oldest = (const Flight *)self->flights.head;
    int32_t partition = atomic_load_explicit(&oldest->partition, memory_order_relaxed);
    int64_t since_ms = MAX(oldest->queued_ms, partition_of(oldest->topic, partition).acknowledged_ms);
    since_ms = MAX(since_ms, self->throttled_until_ms);
    /* Partitions take turns on a connection, so the others' progress counts, until much later events get through. */
    bool passed_over = self->newest_acknowledged_ms > since_ms + timeout_ms;
    return passed_over ? since_ms : MAX(since_ms, self->acknowledged_ms);
}
