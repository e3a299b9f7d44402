/* The sending half, and the plugin's descriptor.
 *
 * `send` queues an event in the batching producer, and `poll` turns delivery reports into verdicts. A run of one key
 * is pipelined only while the broker is known to check its partition's sequence numbers; until then its first event
 * goes alone.
 *
 * When the broker refuses a batch, the producer stops for good, so that nothing overtakes the batch. We collect its
 * reports, hand everything back and start another. Events that may be to blame then go through a producer of their own,
 * one to a request. When an event is overdue, the producer is freed and all that it held is unavailable.
 * Waiting behind other events, or for a quota, does not make an event overdue.
 */
#include "producer.h"
#include "receiver.h"
#include "suspicion.h"
#include "verdict.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    DEFAULT_IN_FLIGHT = 10000,
    /* librdkafka keeps every topic that it has seen, and asks the broker about each. */
    TOPICS_MAX = 10000,
    CONNECTION_CHECK_MS = 1000,
    QUOTA_WARNING_INTERVAL_MS = 10 * 60 * 1000,
    RETIRE_STEP_MS = 50,
    /* The host gives up on a plugin that is silent for four timeouts. */
    QUOTA_PATIENCE_TIMEOUTS = 3,
};

#define QUOTA_SUMMARY "a Kafka quota slows delivery down; for more speed, raise this client's producer_byte_rate"

typedef struct Sender {
    const outboxd_host *host;
    Producer *producers[PRODUCER_KINDS]; /* Each is started when an event needs it. */
    int64_t connection_checked_ms[PRODUCER_KINDS];
    int64_t next_quota_warning_ms;
    Suspicion suspects;
    Placement run; /* Of the event just sent, if another may follow it. */
    Moment now;    /* Zero between batches. */
    int event_fd;
    atomic_bool interrupted;
} Sender;

static bool holds_events(const Producer *source)
{
    return source && source->flights.length > 0;
}

static void drop_producer(Sender *self, ProducerKind kind, const outboxd_result *abandoned)
{
    producer_free(g_steal_pointer(&self->producers[kind]), self->host, abandoned);
    self->run = (Placement){0};
}

/* ---- Reports ---- */

static void note_error(Sender *self, Producer *source, rd_kafka_event_t *report)
{
    rd_kafka_resp_err_t error = rd_kafka_event_error(report);
    /* The first only repeats what each connection reported; the second is explained by its batch's report. */
    if (error == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || source->login_refused ||
        rd_kafka_fatal_error(source->client, NULL, 0) == RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE)
        return;
    source->login_refused = client_login_refused(report);
    client_explain(self->host, rd_kafka_event_error_string(report), source->last_error);
    self->host->log(self->host, OUTBOXD_LOG_WARNING, "Kafka: %s", source->last_error);
}

/* Returns whether there were any. */
static bool take_reports(Sender *self, Producer *source)
{
    bool any = false;
    for (rd_kafka_event_t *report; (report = rd_kafka_queue_poll(source->reports, 0)); any = true) {
        if (rd_kafka_event_type(report) == RD_KAFKA_EVENT_DR)
            verdict_on_batch(self->host, source, &self->suspects, report);
        else if (rd_kafka_event_type(report) == RD_KAFKA_EVENT_ERROR)
            note_error(self, source, report);
        else
            client_log(self->host, report);
        rd_kafka_event_destroy(report);
    }
    return any;
}

/* Frees a producer once its requests have been answered, since each that we abandon may mean duplicates. */
static void retire(Sender *self, ProducerKind kind)
{
    static const outboxd_result unanswered = {.verdict = OUTBOXD_RETURNED};
    Producer *old = self->producers[kind];
    int64_t end_ms = client_now_ms() + MIN(self->host->connect_timeout_ms, self->host->timeout_ms / 2);
    for (;;) {
        /* A broken producer sends nothing more, but it queues failed requests again. */
        if (rd_kafka_fatal_error(old->client, NULL, 0))
            rd_kafka_purge(old->client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_NON_BLOCKING);
        take_reports(self, old);
        if (!holds_events(old) || client_now_ms() >= end_ms || atomic_load(&self->interrupted))
            break;
        client_wait(self->event_fd, -1, RETIRE_STEP_MS);
    }
    drop_producer(self, kind, &unanswered);
}

/* ---- Deadlines ---- */

static void give_up(Sender *self, ProducerKind kind, const char *what, int64_t after_ms, const char *likely_cause)
{
    const char *cause = self->producers[kind]->last_error;
    g_autofree char *summary =
        g_strdup_printf("%s within %g s: %s", what, (double)after_ms / 1000, *cause ? cause : likely_cause);
    const outboxd_result result = {.verdict = OUTBOXD_UNAVAILABLE, .summary = summary};
    drop_producer(self, kind, &result);
}

static void give_up_login(Sender *self, ProducerKind kind)
{
    g_autofree char *summary = g_strdup_printf("Kafka refused the login: %s; check the kafka.sasl.* settings",
                                               self->producers[kind]->last_error);
    drop_producer(self, kind,
                  &(outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = summary, .login_refused = true});
}

/* Returns whether it gave verdicts. */
static bool respect_quota(Sender *self, ProducerKind kind, int64_t now_ms)
{
    const outboxd_host *host = self->host;
    const Producer *source = self->producers[kind];
    if (now_ms >= source->throttled_until_ms)
        return false;
    if (now_ms >= self->next_quota_warning_ms) {
        self->next_quota_warning_ms = now_ms + QUOTA_WARNING_INTERVAL_MS;
        host->log(host, OUTBOXD_LOG_WARNING, "%s", QUOTA_SUMMARY);
    }
    if (!source->acknowledged_ms || now_ms < source->acknowledged_ms + QUOTA_PATIENCE_TIMEOUTS * host->timeout_ms)
        return false;
    drop_producer(self, kind,
                  &(outboxd_result){.verdict = OUTBOXD_THROTTLED,
                                    .summary = QUOTA_SUMMARY,
                                    .retry_after_ms = source->throttled_until_ms - now_ms});
    return true;
}

static int64_t waiting_since_ms(const Sender *self, ProducerKind kind)
{
    return producer_waiting_since_ms(self->producers[kind], self->host->timeout_ms);
}

static int64_t connection_check_ms(const Sender *self, ProducerKind kind)
{
    return MAX(waiting_since_ms(self, kind) + self->host->connect_timeout_ms,
               self->connection_checked_ms[kind] + CONNECTION_CHECK_MS);
}

static int64_t overdue_ms(const Sender *self, ProducerKind kind)
{
    return waiting_since_ms(self, kind) + self->host->timeout_ms;
}

/* Returns whether it gave verdicts. */
static bool enforce_deadlines(Sender *self, ProducerKind kind, int64_t now_ms)
{
    const outboxd_host *host = self->host;
    bool overdue = now_ms >= overdue_ms(self, kind);
    if (!overdue && now_ms < connection_check_ms(self, kind))
        return false;
    self->connection_checked_ms[kind] = now_ms;
    if (!producer_is_connected(self->producers[kind]))
        give_up(self, kind, "cannot connect to Kafka", MIN(host->connect_timeout_ms, host->timeout_ms),
                "no broker answers; check `brokers`");
    else if (overdue)
        give_up(self, kind, "no acknowledgement from Kafka", host->timeout_ms,
                "a broker is silent, or a partition lacks a leader or enough in-sync replicas");
    return !self->producers[kind];
}

/* Does all that is due. Returns whether anything happened. */
static bool serve(Sender *self)
{
    bool happened = false;
    for (ProducerKind kind = 0; kind < PRODUCER_KINDS; kind++) {
        Producer *source = self->producers[kind];
        if (!source)
            continue;
        happened |= take_reports(self, source);
        if (source->login_refused) {
            give_up_login(self, kind);
            happened = true;
        } else if (rd_kafka_fatal_error(source->client, NULL, 0)) {
            retire(self, kind);
            happened = true;
        } else if (holds_events(source)) {
            int64_t now_ms = client_now_ms();
            happened |= respect_quota(self, kind, now_ms) || enforce_deadlines(self, kind, now_ms);
        }
    }
    return happened;
}

static void serve_or_wait(Sender *self, int wake_fd, int64_t timeout_ms)
{
    if (serve(self) || timeout_ms <= 0 || atomic_load(&self->interrupted))
        return;
    int64_t now_ms = client_now_ms();
    for (ProducerKind kind = 0; kind < PRODUCER_KINDS; kind++)
        if (holds_events(self->producers[kind]))
            timeout_ms = MIN(timeout_ms, MIN(overdue_ms(self, kind), connection_check_ms(self, kind)) - now_ms);
    client_wait(self->event_fd, wake_fd, timeout_ms);
    serve(self);
}

static void sender_poll(void *state, int timeout_ms)
{
    Sender *self = state;
    self->now = (Moment){0};
    if (!suspicion_expire(&self->suspects, client_now_ms()))
        for (ProducerKind kind = PRODUCER_BATCHING + 1; kind < PRODUCER_KINDS; kind++)
            if (self->producers[kind] && !holds_events(self->producers[kind]))
                drop_producer(self, kind, NULL);
    serve_or_wait(self, self->host->wake_fd, timeout_ms);
}

/* ---- Sending ---- */

static const Moment *now(Sender *self)
{
    if (self->now.unix_ms == 0)
        self->now = (Moment){.monotonic_ms = client_now_ms(), .unix_ms = g_get_real_time() / 1000};
    return &self->now;
}

static bool start_producer(Sender *self, ProducerKind kind, char problem[TEXT_BYTES])
{
    self->producers[kind] = producer_new(self->host, kind, self->suspects.batch_bytes, &self->event_fd, problem);
    self->now = (Moment){0}; /* Ending the one before may have taken a while. */
    return self->producers[kind] != NULL;
}

/* Sends an event that has no unconfirmed predecessor. */
static void send_first(Sender *self, const outboxd_event *event, ProducerKind kind)
{
    if (self->producers[kind] && g_hash_table_size(self->producers[kind]->topics) >= TOPICS_MAX)
        retire(self, kind);
    for (bool replaced = false;;) {
        char problem[TEXT_BYTES];
        if (!self->producers[kind] && !start_producer(self, kind, problem)) {
            self->host->done(self->host, event, &(outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = problem});
            return;
        }
        Placement place = {.kind = kind};
        rd_kafka_resp_err_t error = producer_send(self->producers[kind], event, now(self), &place);
        if (!error) {
            if (kind != PRODUCER_SINGLY)
                self->run = place;
            return;
        }
        if (atomic_load(&self->interrupted)) {
            verdict_return(self->host, event);
            return;
        }
        if (error == RD_KAFKA_RESP_ERR__FATAL && !replaced) {
            retire(self, kind);
            replaced = true;
        } else if (error == RD_KAFKA_RESP_ERR__QUEUE_FULL && holds_events(self->producers[kind])) {
            serve_or_wait(self, -1, self->host->timeout_ms);
            self->now = (Moment){0};
        } else {
            verdict_charge(self->host, event, error, false);
            return;
        }
    }
}

static bool send_follower(Sender *self, const outboxd_event *event, ProducerKind kind)
{
    return self->run.topic && self->run.kind == kind && producer_keeps_order(&self->run, now(self)) &&
           !producer_send(self->producers[kind], event, now(self), &self->run);
}

static void sender_send(void *state, const outboxd_event *event)
{
    Sender *self = state;
    ProducerKind kind = suspicion_route(&self->suspects, event, now(self)->monotonic_ms);
    if (event->follows && send_follower(self, event, kind))
        return;
    self->run = (Placement){0};
    if (event->follows)
        verdict_return(self->host, event);
    else
        send_first(self, event, kind);
}

/* ---- Life ---- */

static bool sender_check(const outboxd_host *host, outboxd_traits *traits G_GNUC_UNUSED)
{
    return producer_check(host);
}

static void sender_close(void *state)
{
    Sender *self = state;
    for (ProducerKind kind = 0; kind < PRODUCER_KINDS; kind++)
        if (self->producers[kind])
            drop_producer(self, kind, NULL);
    suspicion_fini(&self->suspects);
    close(self->event_fd);
    g_free(self);
}

/* Returns false after `fail`. */
static bool ensure_batching(Sender *self)
{
    char problem[TEXT_BYTES];
    if (self->producers[PRODUCER_BATCHING] || start_producer(self, PRODUCER_BATCHING, problem))
        return true;
    self->host->fail(self->host, NULL, "cannot start a Kafka producer: %s", problem);
    return false;
}

static void *sender_open(const outboxd_host *host)
{
    int event_fd = client_event_fd(host);
    if (event_fd < 0)
        return NULL;
    Sender *self = g_new0(Sender, 1);
    self->host = host;
    self->event_fd = event_fd;
    suspicion_init(&self->suspects);
    client_warn_of_login(host);
    if (ensure_batching(self))
        return self;
    sender_close(self);
    return NULL;
}

static bool sender_probe(void *state)
{
    Sender *self = state;
    if (!ensure_batching(self))
        return false;
    Producer *batching = self->producers[PRODUCER_BATCHING];
    return client_probe(self->host, batching->client, batching->reports);
}

static void sender_interrupt(void *state)
{
    Sender *self = state;
    atomic_store(&self->interrupted, true);
    eventfd_write(self->event_fd, 1);
}

static const outboxd_option options[] = {
    CLIENT_OPTIONS,
    {.name = "timestamp",
     .type = OUTBOXD_CHOICE,
     .words = "sent created",
     .default_value = "sent",
     .help = "a record's timestamp: when it was sent, or the event's own time"},
    {0},
};

static const outboxd_traits traits = {
    .max_in_flight = DEFAULT_IN_FLIGHT,
    .key_depth = DEFAULT_IN_FLIGHT,
    .cloudevents_prefix = "ce_",
};

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,   .name = "kafka",
    .options = options,    .traits = &traits,
    .check = sender_check, .open = sender_open,
    .send = sender_send,   .poll = sender_poll,
    .probe = sender_probe, .interrupt = sender_interrupt,
    .close = sender_close, .receiver = &kafka_receiver,
};
