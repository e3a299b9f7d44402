/* Consumes one queue: gathers what has arrived, has the host commit it, then acknowledges it.
 *
 * A quorum queue drops a message that has been delivered too often, and every lost connection costs a delivery. So
 * while the database is slow or away, we go on reading, since RabbitMQ closes a connection that is not read. What we
 * have read is kept until it is stored, even if the connection is lost. And we consume only after the database has
 * shown that it takes messages.
 *
 * Two consumers would split a key's messages between them, so an exclusive receiver stands by while the queue has
 * another. It learns that, and the queue's length, from a passive declare once a second. */
#include "receiver.h"

#include "connection.h"
#include "incoming.h"
#include "keepalive.h"

#include <poll.h>

enum {
    CHANNEL = 1,
    BATCH_MAX_BYTES = 4 << 20,
    HELD_MAX_BYTES = 64 << 20,
    SURVEY_INTERVAL_MS = 1000,
    TICK_MS = 250
};

/* What the broker last said of the queue. */
typedef struct Survey {
    bool is_new;
    uint32_t messages, consumers;
    gint64 next_us;
} Survey;

typedef struct Receiver {
    const outboxd_host *host;
    Connection connection;
    Keepalive *keepalive;
    GQueue batches; /* Delivered and not yet stored, oldest first; without the one that is being stored. */
    size_t held_bytes;
    unsigned held_messages;
    unsigned most_held; /* Since the last acknowledgement, as many messages as filled HELD_MAX_BYTES; or 0. */
    amqp_bytes_t queue;
    uint16_t prefetch;
    bool connected; /* It was, and that connection's end has not been dealt with. */
    bool consuming;
    bool standing_by;
    bool can_store;
    Survey survey;
} Receiver;

static const outboxd_option options[] = {
    CONNECTION_OPTIONS,
    {"queue", OUTBOXD_TEXT, OUTBOXD_REQUIRED, NULL, "the queue to consume, which must exist", NULL},
    {"id_header", OUTBOXD_TEXT, 0, NULL, "the header that holds a message's id, instead of message_id", NULL},
    {"prefetch", OUTBOXD_INTEGER, 0, "1000", "messages that may be unacknowledged at once", NULL},
    {"exclusive", OUTBOXD_BOOLEAN, 0, "true", "stand by while the queue has another consumer, to keep order", NULL},
    {0},
};

static bool receiver_check(const outboxd_host *host)
{
    size_t queue_size = strlen(host->option(host, "queue"));
    if (queue_size == 0 || queue_size > SHORT_STRING_MAX) {
        host->fail(host, "queue", "a queue's name has 1 to %d bytes", SHORT_STRING_MAX);
        return false;
    }
    int64_t prefetch = host->number(host, "prefetch");
    if (prefetch < 1 || prefetch > UINT16_MAX) {
        host->fail(host, "prefetch", "prefetch must lie between 1 and %d", UINT16_MAX);
        return false;
    }
    return connection_check(host);
}

/* ---- Reading ---- */

static bool is_full(const Receiver *receiver, const Batch *batch)
{
    /* Half the prefetch makes a batch, so that the broker sends the next while this one commits. */
    return batch->messages->len * 2 >= receiver->prefetch || batch->size_bytes >= BATCH_MAX_BYTES;
}

static void on_delivery(Receiver *receiver, const amqp_basic_deliver_t *delivery)
{
    g_autoptr(GString) body = g_string_new(NULL);
    const amqp_basic_properties_t *properties = connection_read_message(&receiver->connection, body);
    if (!properties)
        return;
    Batch *batch = g_queue_peek_tail(&receiver->batches);
    if (!batch || is_full(receiver, batch))
        g_queue_push_tail(&receiver->batches, batch = batch_new(receiver->host));
    size_t bytes_before = batch->size_bytes;
    batch_add(batch, delivery, properties, g_steal_pointer(&body));
    receiver->held_bytes += batch->size_bytes - bytes_before;
    receiver->held_messages++;
}

/* Returns false if nothing has arrived. */
static bool read_method(Receiver *receiver)
{
    amqp_frame_t frame;
    if (!connection_next(&receiver->connection, &frame))
        return false;
    const amqp_method_t *method = &frame.payload.method;
    if (method->id == AMQP_BASIC_DELIVER_METHOD) {
        on_delivery(receiver, method->decoded);
    } else if (method->id == AMQP_QUEUE_DECLARE_OK_METHOD) {
        const amqp_queue_declare_ok_t *queue = method->decoded;
        receiver->survey = (Survey){true, queue->message_count, queue->consumer_count,
                                    g_get_monotonic_time() + SURVEY_INTERVAL_MS * G_TIME_SPAN_MILLISECOND};
    } else if (method->id == AMQP_BASIC_CANCEL_METHOD) {
        connection_abort(&receiver->connection, "the broker cancelled the consumer: the queue is gone or has moved");
    } else if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
        connection_abort_with(&receiver->connection, method);
    }
    return true;
}

static void gather_batch(Receiver *receiver)
{
    const GQueue *batches = &receiver->batches;
    while (!(batches->head && is_full(receiver, batches->head->data)) && read_method(receiver)) {
    }
}

/* For while the database keeps us waiting. It also runs on the keepalive's thread, so it calls nothing of the host's
 * but `option`. */
static void keep_reading(void *state)
{
    Receiver *receiver = state;
    Connection *connection = &receiver->connection;
    while (receiver->held_bytes < HELD_MAX_BYTES && read_method(receiver)) {
    }
    if (receiver->held_bytes < HELD_MAX_BYTES || !connection->state)
        return;
    receiver->most_held = receiver->held_messages;
    /* rabbitmq-c sends heartbeats only while it reads. */
    connection_ok(connection, amqp_send_frame(connection->state, &(amqp_frame_t){.frame_type = AMQP_FRAME_HEARTBEAT}));
}

/* ---- Consuming ---- */

static bool open_channel(Receiver *receiver)
{
    amqp_connection_state_t state = receiver->connection.state;
    if (amqp_channel_open(state, CHANNEL))
        amqp_basic_qos(state, CHANNEL, 0, receiver->prefetch, false);
    return connection_request_ok(&receiver->connection);
}

static bool open_connection(Receiver *receiver)
{
    receiver->connected = true;
    receiver->consuming = false;
    receiver->survey = (Survey){0};
    return connection_open(&receiver->connection) && open_channel(receiver);
}

/* A stream keeps no position for us, and would skip what was published while we were away. AMQP has no way to ask for
 * a queue's type. But streams refuse a consumer's priority, even the default one, and other queues refuse an offset;
 * RabbitMQ's refusal names the type. */
static bool consume(Receiver *receiver, bool exclusive, bool only_for_refusal)
{
    const bool no_local = false;
    const bool no_ack = false;
    amqp_table_entry_t arguments[] = {
        {amqp_cstring_bytes("x-priority"), {AMQP_FIELD_KIND_I32, {.i32 = 0}}},
        {amqp_cstring_bytes("x-stream-offset"), {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes("next")}}},
    };
    receiver->consuming =
        amqp_basic_consume(receiver->connection.state, CHANNEL, receiver->queue, amqp_empty_bytes, no_local, no_ack,
                           exclusive, (amqp_table_t){only_for_refusal ? 2 : 1, arguments}) != NULL;
    return receiver->consuming;
}

static bool was_refused_by_stream(const Connection *connection)
{
    return connection->refusal == AMQP_PRECONDITION_FAILED &&
           g_str_has_suffix(connection->error, "rabbit_stream_queue");
}

/* Tells the host why the connection is gone. Returns false. */
static bool fail(Receiver *receiver)
{
    const outboxd_host *host = receiver->host;
    const Connection *connection = &receiver->connection;
    if (was_refused_by_stream(connection))
        host->fail(host, "queue",
                   "the queue is a stream, which would skip what is published while no relay runs; bind a quorum "
                   "queue to the same exchange, and name that in `queue`");
    else
        host->fail(host, NULL, "%s", connection->error);
    if (connection->login_refused)
        host->login_refused(host);
    return false;
}

static bool was_access_refused(amqp_rpc_reply_t reply)
{
    return reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION && reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD &&
           ((amqp_channel_close_t *)reply.reply.decoded)->reply_code == AMQP_ACCESS_REFUSED;
}

static void start_consuming(Receiver *receiver, bool exclusive)
{
    Connection *connection = &receiver->connection;
    if (!consume(receiver, exclusive, false) && exclusive &&
        was_access_refused(amqp_get_rpc_reply(connection->state))) {
        /* A queue with a single active consumer refuses the flag, and needs none. Other refusals come again. */
        if (!connection_send(connection, CHANNEL, AMQP_CHANNEL_CLOSE_OK_METHOD, &(amqp_channel_close_ok_t){0}) ||
            !open_channel(receiver))
            return;
        consume(receiver, false, false);
    }
    if (connection_request_ok(connection))
        receiver->host->log(receiver->host, OUTBOXD_LOG_INFO, "consuming from %s", connection->address);
}

static void survey_when_due(Receiver *receiver)
{
    if (g_get_monotonic_time() < receiver->survey.next_us)
        return;
    /* Before the survey, whose count of consumers would go stale while the database takes its time. */
    if (!receiver->consuming) {
        keepalive_begin(receiver->keepalive);
        receiver->can_store = receiver->host->can_store(receiver->host);
        keepalive_end(receiver->keepalive);
    }
    receiver->survey = (Survey){.next_us = G_MAXINT64}; /* Until the answer. */
    if (receiver->connection.state)
        connection_send(&receiver->connection, CHANNEL, AMQP_QUEUE_DECLARE_METHOD,
                        &(amqp_queue_declare_t){.queue = receiver->queue, .passive = true});
}

static void act_on_survey(Receiver *receiver)
{
    const outboxd_host *host = receiver->host;
    receiver->survey.is_new = false;
    host->report(host, 0, (int64_t)receiver->survey.messages + receiver->held_messages);
    if (receiver->consuming || !receiver->can_store)
        return;

    bool exclusive = host->number(host, "exclusive");
    if (!exclusive || receiver->survey.consumers == 0) {
        start_consuming(receiver, exclusive);
    } else if (!receiver->standing_by) {
        receiver->standing_by = true;
        host->log(host, OUTBOXD_LOG_INFO, "standing by: the queue has another consumer (exclusive = false shares it)");
    }
}

static void store_oldest(Receiver *receiver, int timeout_ms)
{
    Connection *connection = &receiver->connection;
    Batch *batch = g_queue_pop_head(&receiver->batches);
    keepalive_begin(receiver->keepalive);
    bool stored = receiver->host->store(receiver->host, (outboxd_message *)batch->messages->data, batch->messages->len);
    keepalive_end(receiver->keepalive);
    if (!stored) {
        g_queue_push_head(&receiver->batches, batch);
        keep_reading(receiver);
        connection_wait(connection, 0, timeout_ms);
        return;
    }
    const bool multiple = true;
    if (connection->state &&
        connection_ok(connection, amqp_basic_ack(connection->state, CHANNEL, batch->last_tag, multiple)))
        receiver->most_held = 0;
    receiver->held_bytes -= batch->size_bytes;
    receiver->held_messages -= batch->messages->len;
    batch_free(batch);
}

/* The connection was lost while messages that we had no room for were on their way. With fewer of them under way,
 * the next outage costs no deliveries. */
static void lower_prefetch(Receiver *receiver)
{
    receiver->prefetch = (uint16_t)MAX(receiver->most_held / 2, 1);
    receiver->most_held = 0;
    receiver->connected = false;
    receiver->host->log(receiver->host, OUTBOXD_LOG_WARNING,
                        "%s; the messages under way did not fit in memory, so consuming goes on with prefetch = %u",
                        receiver->connection.error, receiver->prefetch);
}

static bool receiver_receive(void *state, int timeout_ms)
{
    Receiver *receiver = state;
    Connection *connection = &receiver->connection;
    timeout_ms = MIN(timeout_ms, TICK_MS);

    if (receiver->connected ? connection->state != NULL : open_connection(receiver))
        survey_when_due(receiver);
    gather_batch(receiver);
    if (connection->state && !receiver->batches.head && !receiver->survey.is_new) {
        connection_wait(connection, POLLIN, timeout_ms);
        gather_batch(receiver);
    }
    if (connection->state && receiver->survey.is_new)
        act_on_survey(receiver);
    if (receiver->batches.head)
        store_oldest(receiver, timeout_ms);

    if (connection->state || receiver->batches.head)
        return true;
    if (!receiver->most_held)
        return fail(receiver);
    lower_prefetch(receiver);
    return true;
}

/* ---- Life ---- */

static void *receiver_open(const outboxd_host *host)
{
    Receiver *receiver = g_new0(Receiver, 1);
    receiver->keepalive = keepalive_new(TICK_MS, keep_reading, receiver);
    if (!receiver->keepalive) {
        host->fail(host, NULL, "cannot start a thread; raise the limit on processes");
        g_free(receiver);
        return NULL;
    }
    receiver->host = host;
    receiver->queue = amqp_cstring_bytes(host->option(host, "queue"));
    receiver->prefetch = (uint16_t)host->number(host, "prefetch");
    connection_init(&receiver->connection, host);
    return receiver;
}

static bool receiver_probe(void *state)
{
    Receiver *receiver = state;
    Connection *connection = &receiver->connection;
    if (!open_connection(receiver))
        return fail(receiver);
    const bool passive = true;
    amqp_queue_declare(connection->state, CHANNEL, receiver->queue, passive, false, false, false, amqp_empty_table);
    if (!connection_request_ok(connection))
        return fail(receiver);
    /* Other brokers have no streams, and might deliver. */
    if (!connection_is_to_rabbitmq(connection, 3, 9))
        return true;
    consume(receiver, false, true);
    return connection_request_ok(connection) ||
           (connection->refusal == AMQP_PRECONDITION_FAILED && !was_refused_by_stream(connection)) || fail(receiver);
}

static void receiver_interrupt(void *state)
{
    connection_interrupt(&((Receiver *)state)->connection);
}

static void receiver_close(void *state)
{
    Receiver *receiver = state;
    keepalive_free(receiver->keepalive);
    connection_fini(&receiver->connection);
    g_queue_clear_full(&receiver->batches, (GDestroyNotify)batch_free);
    g_free(receiver);
}

const outboxd_receiver queue_receiver = {
    .options = options,
    .check = receiver_check,
    .open = receiver_open,
    .receive = receiver_receive,
    .probe = receiver_probe,
    .interrupt = receiver_interrupt,
    .close = receiver_close,
};
