#include "delay.h"

enum {
    CHANNEL = 1
};

/* An exchange can be replaced by one of another type. */
#define ANSWERS_LAST_US (5 * G_TIME_SPAN_MINUTE)

void delayed_exchanges_init(DelayedExchanges *self, const outboxd_host *host)
{
    *self = (DelayedExchanges){.answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    connection_init(&self->connection, host);
}

void delayed_exchanges_fini(DelayedExchanges *self)
{
    connection_fini(&self->connection);
    g_hash_table_unref(self->answers);
}

void delayed_exchanges_forget(DelayedExchanges *self)
{
    g_hash_table_remove_all(self->answers);
    self->stale_us = g_get_monotonic_time() + ANSWERS_LAST_US;
}

/* The exchange routes a message at once unless its delay lies in this range. */
static bool asks_for_delay(const outboxd_event *event)
{
    for (size_t i = 0; i < event->header_count; i++) {
        if (g_str_equal(event->headers[i].name, "x-delay")) {
            double delay_ms = g_ascii_strtod(event->headers[i].value, NULL);
            return delay_ms >= 1 && delay_ms < (double)UINT32_MAX + 1;
        }
    }
    return false;
}

/* AMQP has no way to ask for an exchange's type, but the answer to declaring it as a delayed one tells. That creates
 * nothing, since it lacks the required argument x-delayed-type. */
static bool ask(Connection *connection, const char *exchange, bool *delayed)
{
    const bool passive = false;
    const bool durable = true;
    if (!connection_open(connection))
        return false;
    if (amqp_channel_open(connection->state, CHANNEL))
        amqp_exchange_declare(connection->state, CHANNEL, amqp_cstring_bytes(exchange),
                              amqp_cstring_bytes("x-delayed-message"), passive, durable, false, false,
                              amqp_empty_table);
    *delayed = connection_request_ok(connection);
    connection_close(connection);
    if (*delayed)
        return true;
    switch (connection->refusal) {
    case AMQP_COMMAND_INVALID: /* The broker has no such type. */
        return true;
    case AMQP_PRECONDITION_FAILED: /* The type is compared first, so any other difference shows that it is right. */
        *delayed = strstr(connection->error, "inequivalent arg") && !strstr(connection->error, "arg 'type'");
        return true;
    case AMQP_ACCESS_REFUSED: /* The broker has the type, which it checks before our rights. */
        connection->host->log(connection->host, OUTBOXD_LOG_WARNING,
                              "taking '%s' for a delayed-message exchange, since events for it have x-delay; with the "
                              "configure permission on it, outboxd would make sure",
                              exchange);
        *delayed = true;
        return true;
    default:
        return false;
    }
}

bool delayed_exchanges_judge(DelayedExchanges *self, Outgoing *outgoing)
{
    const char *exchange = outgoing->exchange;
    if (!*exchange || !asks_for_delay(outgoing->event) || g_str_has_prefix(exchange, "amq."))
        return true;
    if (g_get_monotonic_time() >= self->stale_us)
        delayed_exchanges_forget(self);
    void *answer = NULL;
    if (g_hash_table_lookup_extended(self->answers, exchange, NULL, &answer)) {
        outgoing->delayed = answer != NULL;
        return true;
    }
    if (!ask(&self->connection, exchange, &outgoing->delayed))
        return false;
    g_hash_table_insert(self->answers, g_strdup(exchange), outgoing->delayed ? self : NULL);
    return true;
}
