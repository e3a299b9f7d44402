/* Consumes topics as a member of a group: gathers what has arrived, has the host commit it, and only then commits
 * its offsets. A batch that cannot be stored is kept and offered again. */
#include "receiver.h"

#include "client.h"
#include "incoming.h"
#include "offsets.h"

#include <string.h>
#include <unistd.h>

enum {
    BATCH_MAX_RECORDS = 10000,
    BATCH_MAX_BYTES = 4 << 20,
    LAG_INTERVAL_MS = 1000,
    /* How long verified offsets are trusted. Under a backlog, that is below the 500 ms that librdkafka waits after a
     * failed fetch. With time to spare, it is less than replacing a topic takes. Trusting them too long costs order,
     * but no records. */
    VERIFY_INTERVAL_MS = 400,
    CAUGHT_UP_VERIFY_INTERVAL_MS = 20,
    VERIFY_TIMEOUT_MS = 2000,
    LEAVE_GROUP_MS = 1000,
    LEAVE_STEP_MS = 10,
};

/* librdkafka fetches no more while it holds this much. */
#define PREFETCH_RECORDS 4000
#define PREFETCH_KB 1024

/* A glob leaves out what starts with two underscores, unless it starts so too. Kafka's own topics are never read. */
#define INTERNAL_PREFIX "__"
#define KAFKAS_OWN_TOPICS "^__(consumer_offsets|transaction_state|share_group_state)$"

typedef struct Receiver {
    const outboxd_host *host;
    rd_kafka_t *client;
    rd_kafka_queue_t *records;
    rd_kafka_queue_t *errors;
    Incoming batch;
    guint verified, advanced; /* So many of its records have passed each step on their way to the inbox. */
    Offsets offsets;
    int64_t verified_ms, commit_at_ms;
    int64_t unverified_since_ms; /* 0 while the coordinator answers. */
    bool offsets_vanished, login_refused;
    bool subscribed;
    int event_fd;
    int64_t next_lag_ms;
    char last_error[TEXT_BYTES]; /* Of a connection; empty after a record. */
    char problem[TEXT_BYTES];    /* If not empty, why this client must be replaced. */
} Receiver;

/* ---- Configuration ---- */

static const outboxd_option options[] = {
    CLIENT_OPTIONS,
    {.name = "topics", .flags = OUTBOXD_REQUIRED, .help = "topics to consume, separated by commas; * and ? are globs"},
    {.name = "group", .flags = OUTBOXD_REQUIRED, .help = "the consumer group"},
    {.name = "id_header", .default_value = "id, message-id", .help = "headers that may hold a message's id"},
    {0},
};

static char **list_option(const outboxd_host *host, const char *name)
{
    g_auto(GStrv) words = g_strsplit_set(host->option(host, name), ", \t", -1);
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (char **word = words; *word; word++)
        if (**word)
            g_strv_builder_add(list, *word);
    return g_strv_builder_end(list);
}

/* librdkafka takes a name that starts with ^ for a regular expression. */
static char *subscription_of(const char *glob)
{
    if (!strpbrk(glob, "*?"))
        return g_strdup(glob);
    GString *pattern = g_string_new(glob);
    g_string_replace(pattern, ".", "\\.", 0);
    g_string_replace(pattern, "*", ".*", 0);
    g_string_replace(pattern, "?", ".", 0);
    return g_string_free(g_string_append_c(g_string_prepend_c(pattern, '^'), '$'), FALSE);
}

/* The library that runs may be newer than the one that the plugin was built with. */
static bool has_fetch_queue_backoff(void)
{
    return rd_kafka_version() >= 0x02020000;
}

static void leave_out_internal_topics(const outboxd_host *host, rd_kafka_conf_t *conf)
{
    g_auto(GStrv) topics = list_option(host, "topics");
    const char *internal = "^" INTERNAL_PREFIX;
    for (char **topic = topics; *topic; topic++)
        if (g_str_has_prefix(*topic, INTERNAL_PREFIX))
            internal = KAFKAS_OWN_TOPICS;
    const char *users = host->option(host, "kafka.topic.blacklist");
    g_autofree char *patterns = g_strjoin(",", internal, users && *users ? users : NULL, NULL);
    client_override(conf, "topic.blacklist", patterns);
}

#define AFTER_COMMIT "offsets are committed only once their messages are in the inbox"

static rd_kafka_conf_t *configure(const outboxd_host *host)
{
    const Property properties[] = {
        {"group.id", host->option(host, "group"), "the `group` key sets it"},
        {"enable.auto.offset.store", "false", AFTER_COMMIT},
        {"enable.auto.commit", "true", AFTER_COMMIT}, /* It finds nothing to commit: no offset is ever stored. */
        {"enable.partition.eof", "false", "the inbox has no use for it"},
        {"auto.offset.reset", "earliest", NULL},
        {"isolation.level", "read_committed", NULL},
        {"session.timeout.ms", "10000", NULL},
        {"socket.timeout.ms", "10000", NULL},
        {"heartbeat.interval.ms", "1000", NULL},
        {"topic.metadata.refresh.interval.ms", "10000", NULL}, /* How soon a new topic is noticed. */
        {"queued.min.messages", G_STRINGIFY(PREFETCH_RECORDS), NULL},
        {"queued.max.messages.kbytes", G_STRINGIFY(PREFETCH_KB), NULL},
        {"fetch.queue.backoff.ms", has_fetch_queue_backoff() ? "5" : NULL, NULL},
        {0},
    };
    rd_kafka_conf_t *conf = client_configure(host, properties);
    if (conf)
        leave_out_internal_topics(host, conf);
    return conf;
}

static bool receiver_check(const outboxd_host *host)
{
    g_auto(GStrv) topics = list_option(host, "topics");
    bool valid = *topics != NULL;
    for (char **topic = topics; *topic; topic++)
        valid &= strspn(*topic, TOPIC_CHARACTERS "*?") == strlen(*topic);
    if (!valid) {
        host->fail(host, "topics",
                   "topics must list names of letters, digits, dots, hyphens and underscores, or globs");
        return false;
    }
    for (char **topic = topics; *topic; topic++) {
        if (g_regex_match_simple(KAFKAS_OWN_TOPICS, *topic, 0, 0)) {
            host->fail(host, "topics", "%s is Kafka's own topic, and holds no messages; leave it out", *topic);
            return false;
        }
    }
    return client_check(host, RD_KAFKA_CONSUMER, configure(host));
}

/* ---- Receiving ---- */

/* Not done by `open`, so that a probe leaves the group alone. */
static void subscribe(Receiver *self)
{
    g_auto(GStrv) topics = list_option(self->host, "topics");
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    for (char **topic = topics; *topic; topic++) {
        g_autofree char *subscription = subscription_of(*topic);
        rd_kafka_topic_partition_list_add(list, subscription, RD_KAFKA_PARTITION_UA);
    }
    rd_kafka_resp_err_t error = rd_kafka_subscribe(self->client, list);
    rd_kafka_topic_partition_list_destroy(list);
    if (error)
        g_snprintf(self->problem, TEXT_BYTES, "cannot subscribe: %s", rd_kafka_err2str(error));
    self->subscribed = true;
}

static void take_connection_errors(Receiver *self)
{
    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(self->errors, 0)); rd_kafka_event_destroy(event)) {
        if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_ERROR) {
            client_log(self->host, event);
        } else if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
            client_explain(self->host, rd_kafka_event_error_string(event), self->last_error);
            if (client_login_refused(event)) {
                self->login_refused = true;
                g_snprintf(self->problem, TEXT_BYTES, "the login was refused: %s; check the kafka.sasl.* settings",
                           self->last_error);
            }
        } else if (*self->last_error && !*self->problem) {
            g_snprintf(self->problem, TEXT_BYTES, "no broker is reachable: %s", self->last_error);
        }
    }
}

static void on_consumer_error(Receiver *self, const rd_kafka_message_t *report)
{
    char text[TEXT_BYTES];
    client_explain(self->host, rd_kafka_message_errstr(report), text);
    switch (report->err) {
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
    case RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED:
        self->host->log(self->host, OUTBOXD_LOG_WARNING, "Kafka: %s", text);
        break;
    default:
        /* librdkafka goes on past records that it cannot decode. A new client starts before them. */
        g_strlcpy(self->problem, text, TEXT_BYTES);
    }
}

static void gather(Receiver *self)
{
    take_connection_errors(self);
    Incoming *batch = &self->batch;
    while (!*self->problem && batch->records->len < BATCH_MAX_RECORDS && batch->size_bytes < BATCH_MAX_BYTES) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(self->client, 0);
        if (!record)
            return;
        if (record->err) {
            on_consumer_error(self, record);
            rd_kafka_message_destroy(record);
        } else {
            if (!offsets_track(&self->offsets, record))
                self->verified_ms = 0;
            incoming_add(batch, record);
            self->last_error[0] = '\0';
        }
    }
}

/* Before 2.2, a broker's thread that finds the queue full sleeps for up to a second, unless it is given a request.
 * Any will do, and we do not wait for the answer. */
static void resume_fetching(Receiver *self)
{
    const Incoming *batch = &self->batch;
    if (has_fetch_queue_backoff() ||
        (batch->records->len < PREFETCH_RECORDS / 2 && batch->size_bytes < PREFETCH_KB * (size_t)1024 / 2))
        return;
    rd_kafka_topic_partition_list_t *ends = incoming_partitions(batch);
    for (int i = 0; i < ends->cnt; i++)
        ends->elems[i].offset = RD_KAFKA_OFFSET_END;
    rd_kafka_offsets_for_times(self->client, ends, 0);
    rd_kafka_topic_partition_list_destroy(ends);
}

/* Returns whether the offsets still mean what they did. */
static bool verify(Receiver *self, int timeout_ms)
{
    char problem[TEXT_BYTES];
    int64_t asked_ms = client_now_ms();
    OffsetsState state = offsets_verify(&self->offsets, timeout_ms, problem);
    if (state == OFFSETS_VALID) {
        self->verified = self->batch.records->len;
        self->verified_ms = asked_ms;
        self->unverified_since_ms = 0;
        return true;
    }
    if (!self->unverified_since_ms)
        self->unverified_since_ms = asked_ms;
    if (state == OFFSETS_VANISHED) {
        /* The verified records exist nowhere else now. The others may come from the middle of the new topic. */
        self->offsets_vanished = true;
        incoming_truncate(&self->batch, self->verified);
    }
    if (self->offsets_vanished || client_now_ms() >= self->unverified_since_ms + self->host->timeout_ms)
        g_strlcpy(self->problem, problem, TEXT_BYTES);
    return false;
}

static bool store(Receiver *self, int64_t trust_ms)
{
    Incoming *batch = &self->batch;
    if (!self->offsets_vanished && client_now_ms() >= self->verified_ms + trust_ms && !verify(self, VERIFY_TIMEOUT_MS))
        return false;
    self->verified = batch->records->len;
    for (; !self->offsets_vanished && self->advanced < batch->records->len; self->advanced++)
        if (!offsets_advance(&self->offsets, batch->records->pdata[self->advanced]))
            return false;
    resume_fetching(self);
    if (!incoming_resolve_collisions(batch, self->host) ||
        !self->host->store(self->host, incoming_messages(batch), batch->records->len))
        return false;
    incoming_clear(batch);
    self->verified = self->advanced = 0;
    return true;
}

/* After a problem, librdkafka's position may lie beyond a record that it could not decode. */
static void commit(Receiver *self, bool caught_up, int timeout_ms)
{
    self->commit_at_ms = client_now_ms() + VERIFY_INTERVAL_MS;
    if (self->batch.records->len == 0 && !*self->problem && verify(self, timeout_ms))
        offsets_commit(&self->offsets, caught_up);
}

/* From what the last fetches said, with no request. */
static int64_t lag_of(Receiver *self)
{
    rd_kafka_topic_partition_list_t *assigned = NULL;
    if (rd_kafka_assignment(self->client, &assigned))
        return -1;
    rd_kafka_position(self->client, assigned);
    int64_t lag = assigned->cnt > 0 ? (int64_t)self->batch.records->len : -1;
    for (int i = 0; i < assigned->cnt; i++) {
        const rd_kafka_topic_partition_t *each = &assigned->elems[i];
        int64_t low = 0;
        int64_t high = 0;
        if (each->offset >= 0 &&
            !rd_kafka_get_watermark_offsets(self->client, each->topic, each->partition, &low, &high))
            lag += MAX(high - each->offset, 0);
    }
    rd_kafka_topic_partition_list_destroy(assigned);
    return lag;
}

static bool receiver_receive(void *state, int timeout_ms)
{
    Receiver *self = state;
    const outboxd_host *host = self->host;
    timeout_ms = MIN(timeout_ms, VERIFY_INTERVAL_MS);
    if (!self->subscribed)
        subscribe(self);
    gather(self);
    int64_t trust_ms = VERIFY_INTERVAL_MS;
    if (self->batch.records->len == 0 && !*self->problem) {
        trust_ms = CAUGHT_UP_VERIFY_INTERVAL_MS;
        client_wait(self->event_fd, host->wake_fd, timeout_ms);
        gather(self);
    }
    bool caught_up = self->batch.records->len == 0;
    if (!caught_up && !self->login_refused && !store(self, trust_ms))
        client_wait(-1, host->wake_fd, timeout_ms);
    if (client_now_ms() >= self->commit_at_ms)
        commit(self, caught_up, VERIFY_TIMEOUT_MS);

    if (client_now_ms() >= self->next_lag_ms) {
        self->next_lag_ms = client_now_ms() + LAG_INTERVAL_MS;
        host->report(host, 0, lag_of(self));
    }
    if (!*self->problem || (self->offsets_vanished && self->batch.records->len > 0 && !self->login_refused))
        return true;
    host->fail(host, NULL, "Kafka: %s", self->problem);
    if (self->login_refused)
        host->login_refused(host);
    return false;
}

/* ---- Life ---- */

static void *receiver_open(const outboxd_host *host)
{
    rd_kafka_conf_t *conf = configure(host);
    if (!conf)
        return NULL;
    rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_ERROR);
    client_warn_of_login(host);
    char problem[TEXT_BYTES];
    rd_kafka_t *client = client_new(host, RD_KAFKA_CONSUMER, conf, problem);
    if (!client) {
        host->fail(host, NULL, "cannot start a Kafka consumer: %s", problem);
        return NULL;
    }
    int event_fd = client_event_fd(host);
    if (event_fd < 0) {
        rd_kafka_destroy(client);
        return NULL;
    }

    Receiver *self = g_new0(Receiver, 1);
    self->host = host;
    self->client = client;
    self->event_fd = event_fd;
    self->records = rd_kafka_queue_get_consumer(client);
    self->errors = rd_kafka_queue_get_main(client);
    client_signal(self->records, &self->event_fd);
    client_signal(self->errors, &self->event_fd);
    incoming_init(&self->batch, list_option(host, "id_header"));
    offsets_init(&self->offsets, host, client);
    return self;
}

static bool receiver_probe(void *state)
{
    Receiver *self = state;
    return client_probe(self->host, self->client, self->errors);
}

/* Leaves, so that another member takes over at once. Returns false if the coordinator does not answer. */
static bool leave_group(Receiver *self)
{
    rd_kafka_error_t *error = rd_kafka_consumer_close_queue(self->client, self->records);
    if (error) {
        rd_kafka_error_destroy(error);
        return false;
    }
    int64_t end_ms = client_now_ms() + LEAVE_GROUP_MS;
    while (!rd_kafka_consumer_closed(self->client) && client_now_ms() < end_ms)
        rd_kafka_event_destroy(rd_kafka_queue_poll(self->records, LEAVE_STEP_MS));
    return rd_kafka_consumer_closed(self->client);
}

static void *destroy_client(void *client)
{
    rd_kafka_destroy_flags(client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    return NULL;
}

static void receiver_close(void *state)
{
    Receiver *self = state;
    commit(self, false, LEAVE_GROUP_MS);
    offsets_fini(&self->offsets);
    incoming_fini(&self->batch);
    client_signal(self->records, NULL);
    client_signal(self->errors, NULL);
    bool has_left = !self->login_refused && leave_group(self);
    rd_kafka_queue_destroy(self->records);
    rd_kafka_queue_destroy(self->errors);
    /* librdkafka waits out a commit that is under way, for up to a session timeout. It knows nothing of ours by now. */
    if (has_left)
        destroy_client(self->client);
    else
        g_thread_unref(g_thread_new("kafka-close", destroy_client, self->client));
    close(self->event_fd);
    g_free(self);
}

const outboxd_receiver kafka_receiver = {
    .options = options,
    .check = receiver_check,
    .open = receiver_open,
    .receive = receiver_receive,
    .probe = receiver_probe,
    .close = receiver_close,
};
