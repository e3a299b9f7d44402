/* AMQP 0-9-1 (RabbitMQ), as a transport and as an inbox. */
#include "connection.h"
#include "publisher.h"
#include "receiver.h"

static const outboxd_option options[] = {
    CONNECTION_OPTIONS,
    {"exchange", OUTBOXD_TEMPLATE, 0, "", "the exchange to publish to; empty for the default exchange", NULL},
    {"routing_key", OUTBOXD_TEMPLATE, 0, "{topic}", "the routing key", NULL},
    {"priority", OUTBOXD_TEMPLATE, 0, NULL, "the message's priority, 0 to 255", NULL},
    {"expiration", OUTBOXD_TEMPLATE, 0, NULL, "milliseconds after which the broker drops the message", NULL},
    {0},
};

/* A key has one message in flight, because the broker may nack one and take the next. */
static const outboxd_traits traits = {.max_in_flight = 2000, .cloudevents_prefix = "cloudEvents_"};

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,      .name = "amqp",
    .options = options,       .traits = &traits,
    .check = publisher_check, .open = publisher_open,
    .send = publisher_send,   .poll = publisher_poll,
    .probe = publisher_probe, .interrupt = publisher_interrupt,
    .close = publisher_close, .receiver = &queue_receiver,
};
