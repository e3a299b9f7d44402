/* `send` only queues; `poll` connects, publishes what waits and turns the broker's answers into verdicts.
 *
 * RabbitMQ refuses a message (no such exchange, no permission, too large) by closing its channel. It does not say
 * which message it means, and drops the confirms still due there. So only messages like those it has accepted
 * share a channel. Any other goes on trial, alone on a channel, where a refusal names it and harms nobody. If the
 * shared channel is closed all the same, its messages are handed back uncharged, and go on trial when they return. */
#include "publisher.h"

#include "channel.h"
#include "delay.h"

#include <poll.h>

enum {
    SHARED = 0,
    CHANNEL_COUNT = 9,
    /* A body up to this size is presumed to be within the broker's limit. */
    SMALL_BODY_BYTES = 4096,
    /* A socket that polls as writable takes about this much without blocking. */
    WRITE_BURST_BYTES = 16384,
    TYPICAL_FRAMING_BYTES = 256,
    /* Confirms are awaited this long from a blocked broker, so that a brief alarm causes no duplicates. */
    BLOCKED_PATIENCE_MS = 1000,
    /* Deadlines and heartbeats are looked after this often. */
    TICK_MS = 250,
};

typedef struct Publisher {
    const outboxd_host *host;
    Connection connection;
    Encoder encoder;
    DelayedExchanges delayed_exchanges;
    GQueue waiting; /* Of Outgoing, oldest first. */
    Channel channels[CHANNEL_COUNT];
    Channel *writing;     /* The one that was written to last. */
    gssize room_bytes;    /* That the socket is known to take. */
    bool congested;       /* The socket has no room for what waits. */
    uint64_t verdicts;    /* Given so far. */
    char *blocked;        /* Why the broker has stopped reading, or NULL. */
    gint64 answered_us;   /* When the latest message that the broker has answered was published. */
    gint64 progress_us;   /* When the broker last answered a message, or made room in a full socket. */
    GHashTable *suspects; /* Ids of the events that were on a channel when it was closed. */

    /* What the broker has accepted since the shared channel was opened. */
    GHashTable *proven_exchanges;
    size_t proven_body_bytes;
} Publisher;

static bool is_template(const char *text)
{
    return strchr(text, '{') != NULL;
}

bool publisher_check(const outboxd_host *host, G_GNUC_UNUSED outboxd_traits *traits)
{
    static const char *const names[] = {"exchange", "routing_key"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *text = host->option(host, names[i]);
        if (!is_template(text) && strlen(text) > SHORT_STRING_MAX) {
            host->fail(host, names[i], "AMQP limits %s to %d bytes", names[i], SHORT_STRING_MAX);
            return false;
        }
    }
    return encoder_check(host) && connection_check(host);
}

void *publisher_open(const outboxd_host *host)
{
    Publisher *publisher = g_new0(Publisher, 1);
    publisher->host = host;
    publisher->writing = &publisher->channels[SHARED];
    connection_init(&publisher->connection, host);
    encoder_init(&publisher->encoder, host);
    delayed_exchanges_init(&publisher->delayed_exchanges, host);
    for (int i = 0; i < CHANNEL_COUNT; i++)
        publisher->channels[i] = (Channel){.number = i + 1, .echoes = i != SHARED};
    publisher->suspects = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    publisher->proven_exchanges = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return publisher;
}

/* ---- Verdicts ---- */

static Outgoing *oldest(const GQueue *queue)
{
    return queue->head ? queue->head->data : NULL;
}

static gint64 age_ms(const Outgoing *outgoing)
{
    return (g_get_monotonic_time() - outgoing->since_us) / 1000;
}

static void finish(Publisher *publisher, Outgoing *outgoing, const outboxd_result *result)
{
    publisher->host->done(publisher->host, outgoing->event, result);
    publisher->verdicts++;
    outgoing_free(outgoing);
}

static void finish_oldest(Publisher *publisher, GQueue *queue, const outboxd_result *result)
{
    finish(publisher, g_queue_pop_head_link(queue)->data, result);
}

static void finish_all(Publisher *publisher, GQueue *queue, const outboxd_result *result)
{
    while (queue->head)
        finish_oldest(publisher, queue, result);
}

static void forget_proofs(Publisher *publisher)
{
    g_hash_table_remove_all(publisher->proven_exchanges);
    publisher->proven_body_bytes = 0;
    delayed_exchanges_forget(&publisher->delayed_exchanges);
}

static outboxd_result failure_of(const Connection *connection)
{
    return (outboxd_result){
        .verdict = OUTBOXD_UNAVAILABLE, .summary = connection->error, .login_refused = connection->login_refused};
}

static void on_connection_lost(Publisher *publisher)
{
    outboxd_result result = failure_of(&publisher->connection);
    finish_all(publisher, &publisher->waiting, &result);
    result.may_have_arrived = true;
    for (int i = 0; i < CHANNEL_COUNT; i++) {
        finish_all(publisher, &publisher->channels[i].unconfirmed, &result);
        publisher->channels[i].open = false;
    }
    g_clear_pointer(&publisher->blocked, g_free);
    forget_proofs(publisher);
}

static void note_proof(Publisher *publisher, const Outgoing *outgoing)
{
    if (!g_hash_table_contains(publisher->proven_exchanges, outgoing->exchange))
        g_hash_table_add(publisher->proven_exchanges, g_strdup(outgoing->exchange));
    publisher->proven_body_bytes = MAX(publisher->proven_body_bytes, outgoing->event->payload.size);
    g_hash_table_remove(publisher->suspects, outgoing->event->id);
}

static void on_answer(Publisher *publisher, Channel *channel, uint64_t tag, bool multiple, bool accepted)
{
    publisher->progress_us = g_get_monotonic_time();
    Outgoing *outgoing;
    while ((outgoing = channel_take_answered(channel, tag, multiple))) {
        publisher->answered_us = MAX(publisher->answered_us, outgoing->since_us);
        if (channel != &publisher->channels[SHARED])
            note_proof(publisher, outgoing);

        outboxd_result result = {.verdict = OUTBOXD_CONFIRMED};
        const char *what = publisher->host->wants_receipts ? "confirmed" : NULL;
        if (outgoing->unroutable) {
            result = (outboxd_result){.verdict = OUTBOXD_FAILED, .destination_alive = true};
            what = "unroutable (NO_ROUTE): no queue is bound";
        } else if (!accepted) {
            /* Other queues of the same route may have taken it. */
            result = (outboxd_result){.verdict = OUTBOXD_FAILED, .may_have_arrived = true};
            what = "nack: a queue is full or down";
        }
        g_autofree char *summary = what ? g_strdup_printf("%s for exchange '%s', routing key '%s'", what,
                                                          outgoing->exchange, outgoing->routing_key)
                                        : NULL;
        result.summary = summary;
        finish(publisher, outgoing, &result);
    }
}

static void finish_waiting_for(Publisher *publisher, const char *exchange, const outboxd_result *result)
{
    for (GList *link = publisher->waiting.head, *next; link; link = next) {
        next = link->next;
        Outgoing *outgoing = link->data;
        if (g_str_equal(outgoing->exchange, exchange)) {
            g_queue_unlink(&publisher->waiting, link);
            finish(publisher, outgoing, result);
        }
    }
}

static void on_trial_refused(Publisher *publisher, Channel *channel, uint16_t code, const char *reason)
{
    outboxd_result result = {.verdict = OUTBOXD_FAILED, .summary = reason};
    if (code == AMQP_PRECONDITION_FAILED) {
        result.verdict = OUTBOXD_REJECTED;
    } else if (code == AMQP_NOT_FOUND) {
        /* Without the transport's only exchange nothing can be delivered, which is no event's fault. */
        result.destination_alive = is_template(publisher->encoder.exchange);
        result.verdict = result.destination_alive ? OUTBOXD_FAILED : OUTBOXD_UNAVAILABLE;
        delayed_exchanges_forget(&publisher->delayed_exchanges);
        finish_waiting_for(publisher, oldest(&channel->unconfirmed)->exchange, &result);
    }
    finish_all(publisher, &channel->unconfirmed, &result);
}

static void on_unnamed_refusal(Publisher *publisher, Channel *channel, const char *reason)
{
    const outboxd_host *host = publisher->host;
    host->log(host, OUTBOXD_LOG_WARNING, "the broker closed the channel (%s); its events will be sent one by one",
              reason);
    forget_proofs(publisher);
    /* Suspects that never come back must not pile up. */
    if (g_hash_table_size(publisher->suspects) > 4 * host->max_in_flight)
        g_hash_table_remove_all(publisher->suspects);
    for (GList *link = channel->unconfirmed.head; link; link = link->next)
        g_hash_table_add(publisher->suspects, g_strdup(((Outgoing *)link->data)->event->id));
    finish_all(publisher, &channel->unconfirmed,
               &(outboxd_result){.verdict = OUTBOXD_RETURNED, .summary = reason, .may_have_arrived = true});
}

static void on_channel_closed(Publisher *publisher, Channel *channel, const amqp_channel_close_t *closing)
{
    g_autofree char *reason = bytes_to_text(closing->reply_text);
    channel->open = false;
    /* With an earlier echo still due, the broker means a message that we gave up while it was blocked. */
    if (channel == &publisher->channels[SHARED] || channel->echoes_due > 1)
        on_unnamed_refusal(publisher, channel, reason);
    else if (channel->unconfirmed.head)
        on_trial_refused(publisher, channel, closing->reply_code, reason);
    connection_send(&publisher->connection, channel->number, AMQP_CHANNEL_CLOSE_OK_METHOD,
                    &(amqp_channel_close_ok_t){0});
}

static void on_channel_method(Publisher *publisher, Channel *channel, const amqp_method_t *method)
{
    if (method->id == AMQP_BASIC_ACK_METHOD) {
        const amqp_basic_ack_t *ack = method->decoded;
        on_answer(publisher, channel, ack->delivery_tag, ack->multiple, true);
    } else if (method->id == AMQP_BASIC_NACK_METHOD) {
        const amqp_basic_nack_t *nack = method->decoded;
        on_answer(publisher, channel, nack->delivery_tag, nack->multiple, false);
    } else if (method->id == AMQP_BASIC_RETURN_METHOD) {
        /* An ack follows, which must not be taken for a delivery. */
        const amqp_basic_properties_t *properties = connection_read_message(&publisher->connection, NULL);
        if (properties)
            channel_mark_unroutable(channel, method->decoded, properties);
    } else if (method->id == AMQP_BASIC_QOS_OK_METHOD) {
        if (--channel->echoes_due == 0 && channel->unconfirmed.head)
            note_proof(publisher, oldest(&channel->unconfirmed));
    } else if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
        on_channel_closed(publisher, channel, method->decoded);
    }
}

static void on_connection_method(Publisher *publisher, const amqp_method_t *method)
{
    const outboxd_host *host = publisher->host;
    if (method->id == AMQP_CONNECTION_BLOCKED_METHOD) {
        g_autofree char *reason = bytes_to_text(((amqp_connection_blocked_t *)method->decoded)->reason);
        g_free(publisher->blocked);
        publisher->blocked =
            g_strdup_printf("blocked by the broker (%s); delivery resumes when its alarm clears", reason);
        host->log(host, OUTBOXD_LOG_WARNING, "%s: %s", publisher->connection.address, publisher->blocked);
    } else if (method->id == AMQP_CONNECTION_UNBLOCKED_METHOD) {
        g_clear_pointer(&publisher->blocked, g_free);
        host->log(host, OUTBOXD_LOG_INFO, "%s: no longer blocked", publisher->connection.address);
    }
}

static void read_answers(Publisher *publisher)
{
    amqp_frame_t frame;
    while (connection_next(&publisher->connection, &frame)) {
        if (frame.channel == 0)
            on_connection_method(publisher, &frame.payload.method);
        else if (frame.channel <= CHANNEL_COUNT)
            on_channel_method(publisher, &publisher->channels[frame.channel - 1], &frame.payload.method);
    }
}

/* The connection is kept while it is blocked, or while later messages are answered and only some queue is stuck. */
static void expire_unconfirmed(Publisher *publisher, Channel *channel)
{
    int64_t patience_ms = publisher->host->timeout_ms;
    if (publisher->blocked)
        patience_ms = MIN(patience_ms, BLOCKED_PATIENCE_MS);
    Outgoing *outgoing;
    while (publisher->connection.state && (outgoing = oldest(&channel->unconfirmed)) &&
           age_ms(outgoing) >= patience_ms) {
        if (!publisher->blocked && publisher->answered_us <= outgoing->since_us) {
            /* A broker that still works through what was sent before is only slow. */
            if ((g_get_monotonic_time() - publisher->progress_us) / 1000 >= patience_ms)
                connection_abort(&publisher->connection, "the broker is silent: no confirm within timeout");
            return;
        }
        if (outgoing == channel_unfinished(channel)) {
            /* Half a message cannot be taken back. */
            connection_abort(&publisher->connection, "%s", publisher->blocked);
            return;
        }
        outboxd_result result = {
            .verdict = OUTBOXD_UNAVAILABLE, .summary = publisher->blocked, .may_have_arrived = true};
        if (!publisher->blocked) {
            /* Neither the event's fault, nor a reason to open the breaker on the healthy queues. */
            result.verdict = OUTBOXD_RETURNED;
            publisher->host->log(publisher->host, OUTBOXD_LOG_WARNING,
                                 "no confirm within timeout for exchange '%s', routing key '%s': is its queue down?",
                                 outgoing->exchange, outgoing->routing_key);
        }
        finish_oldest(publisher, &channel->unconfirmed, &result);
    }
}

static void expire(Publisher *publisher)
{
    for (int i = 0; i < CHANNEL_COUNT; i++)
        expire_unconfirmed(publisher, &publisher->channels[i]);
    GQueue *waiting = &publisher->waiting;
    if (publisher->blocked)
        finish_all(publisher, waiting,
                   &(outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = publisher->blocked});
    while (publisher->connection.state && waiting->head && age_ms(oldest(waiting)) >= publisher->host->timeout_ms)
        finish_oldest(publisher, waiting,
                      &(outboxd_result){.verdict = OUTBOXD_RETURNED, .summary = "not sent within timeout"});
}

/* ---- Publishing ---- */

/* Returns NULL if the message must wait. */
static Channel *choose_channel(Publisher *publisher, const Outgoing *outgoing)
{
    const outboxd_event *event = outgoing->event;
    bool suspect = g_hash_table_size(publisher->suspects) && g_hash_table_contains(publisher->suspects, event->id);
    bool proven_exchange = g_hash_table_contains(publisher->proven_exchanges, outgoing->exchange);
    if (!suspect && proven_exchange && event->payload.size <= MAX(SMALL_BODY_BYTES, publisher->proven_body_bytes))
        return &publisher->channels[SHARED];

    Channel *vacant = NULL;
    for (int i = CHANNEL_COUNT - 1; i > SHARED; i--) {
        const Outgoing *on_trial = oldest(&publisher->channels[i].unconfirmed);
        if (!on_trial)
            vacant = &publisher->channels[i];
        else if (!proven_exchange && g_str_equal(on_trial->exchange, outgoing->exchange))
            return NULL;
    }
    return vacant;
}

static void begin(Publisher *publisher, Channel *channel, Outgoing *outgoing)
{
    amqp_basic_properties_t properties;
    size_t frame_max_bytes = (size_t)amqp_get_frame_max(publisher->connection.state);
    g_queue_unlink(&publisher->waiting, &outgoing->link);
    if (!outgoing_encode(outgoing, &publisher->encoder, frame_max_bytes, &properties)) {
        finish(publisher, outgoing,
               &(outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = publisher->encoder.problem});
        return;
    }
    channel_begin(channel, &publisher->connection, outgoing, &properties);
    publisher->writing = channel;
    publisher->room_bytes -= TYPICAL_FRAMING_BYTES;
}

static bool has_room(Publisher *publisher)
{
    if (!publisher->connection.state)
        return false;
    if (publisher->room_bytes <= 0 && connection_is_writable(&publisher->connection))
        publisher->room_bytes = WRITE_BURST_BYTES;
    publisher->congested = publisher->room_bytes <= 0;
    return !publisher->congested;
}

/* Returns whether the next message may follow. */
static bool write_body(Publisher *publisher)
{
    while (channel_unfinished(publisher->writing)) {
        if (!has_room(publisher))
            return false;
        publisher->room_bytes -=
            (gssize)channel_continue(publisher->writing, &publisher->connection, WRITE_BURST_BYTES);
    }
    return true;
}

/* Stops when the socket is full: a write that blocks could not hear why the broker has stopped reading. */
static void publish_waiting(Publisher *publisher)
{
    if (publisher->congested && connection_is_writable(&publisher->connection))
        publisher->progress_us = g_get_monotonic_time();
    publisher->congested = false;
    publisher->room_bytes = 0;
    if (!publisher->waiting.head && !channel_unfinished(publisher->writing))
        return;

    connection_cork(&publisher->connection, true);
    GList *link = publisher->blocked ? NULL : publisher->waiting.head;
    while (write_body(publisher) && link) {
        Outgoing *outgoing = link->data;
        link = link->next;
        Channel *channel = choose_channel(publisher, outgoing);
        if (channel && !has_room(publisher))
            break;
        if (channel)
            begin(publisher, channel, outgoing);
    }
    connection_cork(&publisher->connection, false);
}

void publisher_send(void *state, const outboxd_event *event)
{
    Publisher *publisher = state;
    Outgoing *outgoing = outgoing_new(&publisher->encoder, event);
    if (!outgoing) {
        publisher->host->done(publisher->host, event,
                              &(outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = publisher->encoder.problem});
    } else if (delayed_exchanges_judge(&publisher->delayed_exchanges, outgoing)) {
        g_queue_push_tail_link(&publisher->waiting, &outgoing->link);
    } else {
        outboxd_result result = failure_of(&publisher->delayed_exchanges.connection);
        finish(publisher, outgoing, &result);
    }
}

void publisher_poll(void *state, int timeout_ms)
{
    Publisher *publisher = state;
    Connection *connection = &publisher->connection;
    uint64_t verdicts_before = publisher->verdicts;

    if (!connection->state && !publisher->waiting.head) {
        connection_wait(connection, 0, timeout_ms);
        return;
    }
    if (connection->state || connection_open(connection)) {
        read_answers(publisher);
        publish_waiting(publisher);
        if (connection->state && publisher->verdicts == verdicts_before) {
            connection_wait(connection, publisher->congested ? POLLIN | POLLOUT : POLLIN, MIN(timeout_ms, TICK_MS));
            read_answers(publisher);
        }
        expire(publisher);
    }
    if (!connection->state)
        on_connection_lost(publisher);
}

bool publisher_probe(void *state)
{
    Publisher *publisher = state;
    Connection *connection = &publisher->connection;
    const char *exchange = publisher->encoder.exchange;
    const amqp_channel_t spare = CHANNEL_COUNT + 1;

    if ((connection->state || connection_open(connection)) && *exchange && !is_template(exchange)) {
        const bool passive = true;
        if (amqp_channel_open(connection->state, spare) &&
            amqp_exchange_declare(connection->state, spare, amqp_cstring_bytes(exchange), amqp_empty_bytes, passive,
                                  false, false, false, amqp_empty_table))
            amqp_channel_close(connection->state, spare, AMQP_REPLY_SUCCESS);
        connection_request_ok(connection);
    }
    if (connection->state)
        return true;
    publisher->host->fail(publisher->host, NULL, "%s", connection->error);
    on_connection_lost(publisher);
    return false;
}

void publisher_interrupt(void *state)
{
    Publisher *publisher = state;
    connection_interrupt(&publisher->connection);
    connection_interrupt(&publisher->delayed_exchanges.connection);
}

static void abandon(GQueue *queue)
{
    while (queue->head)
        outgoing_free(g_queue_pop_head_link(queue)->data);
}

void publisher_close(void *state)
{
    Publisher *publisher = state;
    connection_fini(&publisher->connection);
    abandon(&publisher->waiting);
    for (int i = 0; i < CHANNEL_COUNT; i++)
        abandon(&publisher->channels[i].unconfirmed);
    encoder_fini(&publisher->encoder);
    delayed_exchanges_fini(&publisher->delayed_exchanges);
    g_hash_table_unref(publisher->suspects);
    g_hash_table_unref(publisher->proven_exchanges);
    g_free(publisher->blocked);
    g_free(publisher);
}
