/* The least that rabbitmq-c needs to publish with confirms, and the judge of what either contender left in a queue.
 *
 *     bare_amqp publish|check URL QUEUE COUNT KEYS SIZE WINDOW */
#include "../../plugins/amqp/rabbitmq.h"

#include <err.h>
#include <stdlib.h>
#include <time.h>

enum {
    CHANNEL = 1,
    ID_BYTES = 36,
    ID_NUMBER_DIGITS = 12
};

typedef struct {
    amqp_connection_state_t state;
    amqp_bytes_t queue;
    uint64_t count, keys, size, window;
} Run;

static void require(bool holds, const char *what)
{
    if (!holds)
        errx(1, "%s failed", what);
}

static amqp_connection_state_t log_in(char *url)
{
    struct amqp_connection_info broker;
    amqp_connection_state_t state = amqp_new_connection();
    require(amqp_parse_url(url, &broker) == AMQP_STATUS_OK, "reading the URL");
    require(amqp_socket_open(amqp_tcp_socket_new(state), broker.host, broker.port) == AMQP_STATUS_OK, "connecting");
    amqp_login(state, broker.vhost, 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN, broker.user,
               broker.password);
    require(amqp_channel_open(state, CHANNEL), "logging in");
    return state;
}

/* With the properties that outboxd gives it. */
static void publish_one(const Run *run, uint64_t number, char *body)
{
    char id[ID_BYTES + 1];
    char key[32];
    g_snprintf(id, sizeof id, "00000000-0000-0000-0000-%012" G_GINT64_MODIFIER "x", number);
    g_snprintf(key, sizeof key, "key-%" G_GUINT64_FORMAT, number % run->keys);
    amqp_table_entry_t header = {amqp_cstring_bytes("outbox-key"),
                                 {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(key)}}};
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_TIMESTAMP_FLAG |
                  AMQP_BASIC_HEADERS_FLAG,
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .message_id = amqp_cstring_bytes(id),
        .timestamp = (uint64_t)time(NULL),
        .headers = {1, &header},
    };
    require(amqp_basic_publish(run->state, CHANNEL, amqp_empty_bytes, run->queue, true, false, &properties,
                               (amqp_bytes_t){run->size, body}) == AMQP_STATUS_OK,
            "publishing");
}

/* One queue confirms in order, so the highest tag tells all. */
static void publish(const Run *run)
{
    g_autofree char *body = g_strnfill(run->size, 'x');
    require(amqp_confirm_select(run->state, CHANNEL), "asking for confirms");
    for (uint64_t sent = 0, confirmed = 0; confirmed < run->count;) {
        while (sent < run->count && sent - confirmed < run->window)
            publish_one(run, ++sent, body);
        amqp_frame_t frame;
        require(amqp_simple_wait_frame(run->state, &frame) == AMQP_STATUS_OK &&
                    frame.payload.method.id == AMQP_BASIC_ACK_METHOD,
                "a confirm");
        confirmed = MAX(confirmed, ((amqp_basic_ack_t *)frame.payload.method.decoded)->delivery_tag);
        amqp_maybe_release_buffers(run->state);
    }
}

/* Each message must be the next of its key, so `count` of them are all, once each. */
static void check(const Run *run)
{
    g_autofree uint64_t *last_of_key = g_new0(uint64_t, run->keys);
    require(amqp_basic_consume(run->state, CHANNEL, run->queue, amqp_empty_bytes, false, true, false, amqp_empty_table),
            "consuming");
    for (uint64_t i = 0; i < run->count; i++) {
        amqp_envelope_t envelope;
        amqp_rpc_reply_t reply = amqp_consume_message(run->state, &envelope, &(struct timeval){.tv_sec = 30}, 0);
        require(reply.reply_type == AMQP_RESPONSE_NORMAL, "finding every message");
        g_autofree char *id = bytes_to_text(envelope.message.properties.message_id);
        require(strlen(id) == ID_BYTES && envelope.message.body.len == run->size, "the check of id and size");

        uint64_t number = g_ascii_strtoull(id + ID_BYTES - ID_NUMBER_DIGITS, NULL, 16);
        uint64_t *last = &last_of_key[number % run->keys];
        require(number <= run->count && (*last ? number == *last + run->keys : number <= run->keys),
                "the check of order");
        *last = number;
        amqp_destroy_envelope(&envelope);
        amqp_maybe_release_buffers(run->state);
    }
}

int main(int argc, char **argv)
{
    if (argc != 8)
        errx(2, "usage: bare_amqp publish|check URL QUEUE COUNT KEYS SIZE WINDOW");
    Run run = {
        .state = log_in(argv[2]),
        .queue = amqp_cstring_bytes(argv[3]),
        .count = strtoull(argv[4], NULL, 10),
        .keys = strtoull(argv[5], NULL, 10),
        .size = strtoull(argv[6], NULL, 10),
        .window = strtoull(argv[7], NULL, 10),
    };
    if (g_str_equal(argv[1], "publish"))
        publish(&run);
    else
        check(&run);
    amqp_connection_close(run.state, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(run.state);
    return 0;
}
