/* Consumes one queue: gathers what has arrived, has the host commit it, then acknowledges it.
 *
 * Two consumers would split a key's messages between them, so an exclusive receiver stands by while the queue has
 * another. It learns that, and the queue's length, from a passive declare once a second. */
#include "receiver.h"

#include "connection.h"
#include "incoming.h"

#include <poll.h>

enum {
    CHANNEL = 1,
    BATCH_MAX_BYTES = 4 << 20,
    SURVEY_INTERVAL_MS = 1000,
    TICK_MS = 250
};

typedef struct Receiver {
    const outboxd_host *host;
    Connection connection;
    Batch batch; /* Delivered and not yet stored. */
    amqp_bytes_t queue;
    uint16_t prefetch;
    bool consuming;
    bool standing_by;
    gint64 next_survey_us;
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

static void *receiver_open(const outboxd_host *host)
{
    Receiver *receiver = g_new0(Receiver, 1);
    receiver->host = host;
    receiver->queue = amqp_cstring_bytes(host->option(host, "queue"));
    receiver->prefetch = (uint16_t)host->number(host, "prefetch");
    connection_init(&receiver->connection, host);
    batch_init(&receiver->batch, host);
    return receiver;
}

/* Whether the connection is still there; if not, the host is told why. */
static bool is_healthy(Receiver *receiver)
{
    if (!receiver->connection.state)
        receiver->host->fail(receiver->host, NULL, "%s", receiver->connection.error);
    return receiver->connection.state != NULL;
}

static bool open_channel(Receiver *receiver)
{
    amqp_connection_state_t state = receiver->connection.state;
    if (amqp_channel_open(state, CHANNEL))
        amqp_basic_qos(state, CHANNEL, 0, receiver->prefetch, false);
    return connection_request_ok(&receiver->connection);
}

static bool ensure_connected(Receiver *receiver)
{
    return receiver->connection.state || (connection_open(&receiver->connection) && open_channel(receiver));
}

static bool consume(Receiver *receiver, bool exclusive)
{
    const bool no_local = false;
    const bool no_ack = false;
    receiver->consuming = amqp_basic_consume(receiver->connection.state, CHANNEL, receiver->queue, amqp_empty_bytes,
                                             no_local, no_ack, exclusive, amqp_empty_table) != NULL;
    return receiver->consuming;
}

static bool was_access_refused(amqp_rpc_reply_t reply)
{
    return reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION && reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD &&
           ((amqp_channel_close_t *)reply.reply.decoded)->reply_code == AMQP_ACCESS_REFUSED;
}

static void start_consuming(Receiver *receiver, bool exclusive)
{
    Connection *connection = &receiver->connection;
    if (!consume(receiver, exclusive) && exclusive && was_access_refused(amqp_get_rpc_reply(connection->state))) {
        /* A queue with a single active consumer refuses the flag, and needs none. Other refusals come again. */
        if (!connection_send(connection, CHANNEL, AMQP_CHANNEL_CLOSE_OK_METHOD, &(amqp_channel_close_ok_t){0}) ||
            !open_channel(receiver))
            return;
        consume(receiver, false);
    }
    if (connection_request_ok(connection))
        receiver->host->log(receiver->host, OUTBOXD_LOG_INFO, "consuming from %s", connection->address);
}

static void survey_when_due(Receiver *receiver)
{
    gint64 now_us = g_get_monotonic_time();
    if (now_us < receiver->next_survey_us)
        return;
    receiver->next_survey_us = G_MAXINT64; /* Until the answer. */
    connection_send(&receiver->connection, CHANNEL, AMQP_QUEUE_DECLARE_METHOD,
                    &(amqp_queue_declare_t){.queue = receiver->queue, .passive = true});
}

static void on_survey(Receiver *receiver, const amqp_queue_declare_ok_t *queue)
{
    const outboxd_host *host = receiver->host;
    receiver->next_survey_us = g_get_monotonic_time() + SURVEY_INTERVAL_MS * G_TIME_SPAN_MILLISECOND;
    host->report(host, 0, queue->message_count);
    if (receiver->consuming)
        return;

    bool exclusive = host->number(host, "exclusive");
    if (!exclusive || queue->consumer_count == 0) {
        start_consuming(receiver, exclusive);
    } else if (!receiver->standing_by) {
        receiver->standing_by = true;
        host->log(host, OUTBOXD_LOG_INFO, "standing by: the queue has another consumer (exclusive = false shares it)");
    }
}

static void on_delivery(Receiver *receiver, const amqp_basic_deliver_t *delivery)
{
    g_autoptr(GString) body = g_string_new(NULL);
    const amqp_basic_properties_t *properties = connection_read_message(&receiver->connection, body);
    if (properties)
        batch_add(&receiver->batch, delivery, properties, g_steal_pointer(&body));
}

/* Half the prefetch makes a batch, so that the broker sends the next while this one commits. */
static void gather(Receiver *receiver)
{
    const Batch *batch = &receiver->batch;
    amqp_frame_t frame;
    while (batch->messages->len * 2 < receiver->prefetch && batch->size_bytes < BATCH_MAX_BYTES &&
           connection_next(&receiver->connection, &frame)) {
        const amqp_method_t *method = &frame.payload.method;
        if (method->id == AMQP_BASIC_DELIVER_METHOD) {
            on_delivery(receiver, method->decoded);
        } else if (method->id == AMQP_QUEUE_DECLARE_OK_METHOD) {
            on_survey(receiver, method->decoded);
        } else if (method->id == AMQP_BASIC_CANCEL_METHOD) {
            connection_abort(&receiver->connection,
                             "the broker cancelled the consumer: the queue is gone or has moved");
        } else if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
            g_autofree char *reason = bytes_to_text(((amqp_channel_close_t *)method->decoded)->reply_text);
            connection_abort(&receiver->connection, "%s", reason);
        }
    }
}

/* A batch that cannot be stored is kept, not requeued: a quorum queue drops what is redelivered too often. */
static void store(Receiver *receiver, int timeout_ms)
{
    Connection *connection = &receiver->connection;
    Batch *batch = &receiver->batch;
    if (receiver->host->store(receiver->host, (outboxd_message *)batch->messages->data, batch->messages->len)) {
        const bool multiple = true;
        connection_ok(connection, amqp_basic_ack(connection->state, CHANNEL, batch->last_tag, multiple));
        batch_clear(batch);
    } else {
        /* rabbitmq-c sends heartbeats only while it reads, and a full batch stops the reading. */
        amqp_frame_t heartbeat = {.frame_type = AMQP_FRAME_HEARTBEAT};
        if (connection_ok(connection, amqp_send_frame(connection->state, &heartbeat)))
            connection_wait(connection, 0, timeout_ms);
    }
}

static bool receiver_receive(void *state, int timeout_ms)
{
    Receiver *receiver = state;
    Connection *connection = &receiver->connection;
    timeout_ms = MIN(timeout_ms, TICK_MS);

    if (ensure_connected(receiver))
        survey_when_due(receiver);
    gather(receiver);
    if (connection->state && receiver->batch.messages->len == 0) {
        connection_wait(connection, POLLIN, timeout_ms);
        gather(receiver);
    }
    if (connection->state && receiver->batch.messages->len > 0)
        store(receiver, timeout_ms);
    return is_healthy(receiver);
}

static bool receiver_probe(void *state)
{
    Receiver *receiver = state;
    if (ensure_connected(receiver)) {
        const bool passive = true;
        amqp_queue_declare(receiver->connection.state, CHANNEL, receiver->queue, passive, false, false, false,
                           amqp_empty_table);
        connection_request_ok(&receiver->connection);
    }
    return is_healthy(receiver);
}

static void receiver_interrupt(void *state)
{
    connection_interrupt(&((Receiver *)state)->connection);
}

static void receiver_close(void *state)
{
    Receiver *receiver = state;
    connection_fini(&receiver->connection);
    batch_fini(&receiver->batch);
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
