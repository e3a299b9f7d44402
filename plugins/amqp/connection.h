/* One logged-in connection to any of a section's brokers. It belongs to the instance's thread; only
 * `connection_interrupt` may be called from another. A call that fails closes the connection and leaves the reason,
 * free of secrets, in `error`. */
#pragma once

#include "rabbitmq.h"

#include <outboxd/plugin.h>

/* The keys that transports and inboxes share. */
/* clang-format off */
#define CONNECTION_OPTIONS \
    {"url", OUTBOXD_TEXT, OUTBOXD_REQUIRED | OUTBOXD_SECRET, NULL, \
     "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST; several, separated by commas, for a cluster", NULL}, \
    {"heartbeat", OUTBOXD_DURATION, 0, "10s", "a broker that is silent for two of these is given up", NULL}, \
    {"auth", OUTBOXD_CHOICE, 0, "plain", "log in by password, or by client certificate", "plain external"}, \
    {"ca_file", OUTBOXD_TEXT, 0, NULL, "PEM file of the authorities to trust instead of the system's", NULL}, \
    {"cert_file", OUTBOXD_TEXT, 0, NULL, "PEM file of the client certificate", NULL}, \
    {"key_file", OUTBOXD_TEXT, 0, NULL, "PEM file of its private key, if that is not in cert_file", NULL}, \
    {"key_password", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "password of the private key", NULL}, \
    {"key_header", OUTBOXD_TEXT, 0, "outbox-key", "the header that carries the event's key; empty for none", NULL}
/* clang-format on */

typedef struct Connection {
    const outboxd_host *host;
    amqp_connection_state_t state; /* NULL while closed. */
    char *error;
    uint16_t refusal;   /* The broker's reply code, if that is what closed it; or 0. */
    bool login_refused; /* The last `connection_open` failed on the credentials. */
    char *address;      /* "host:port" of the current or last broker. */

    char **urls;
    guint next_url;
    const char *certificate_refusal;

    GMutex lock; /* Guards the two below. */
    int fd;      /* A duplicate of the socket, which rabbitmq-c may close at any time; or -1. */
    bool interrupted;
} Connection;

/* Validates CONNECTION_OPTIONS. */
bool connection_check(const outboxd_host *host);

void connection_init(Connection *connection, const outboxd_host *host);
void connection_fini(Connection *connection);

/* Tries each broker once, beginning after the one used last. A refused login ends the round, since the
 * brokers of a cluster share their accounts. */
bool connection_open(Connection *connection);
void connection_abort(Connection *connection, const char *format, ...) G_GNUC_PRINTF(2, 3);
void connection_interrupt(Connection *connection);
/* Says goodbye, if it is open. It may be opened again. */
void connection_close(Connection *connection);

/* Closes the connection for the reason in a channel.close or connection.close. */
void connection_abort_with(Connection *connection, const amqp_method_t *closing);

/* Judges a rabbitmq-c status, or the outcome of the last synchronous request. */
bool connection_ok(Connection *connection, int status);
bool connection_request_ok(Connection *connection);

/* Sends a method and does not wait for its answer. */
bool connection_send(Connection *connection, amqp_channel_t channel, amqp_method_number_t id, void *method);

/* Takes the next method that has arrived, valid until the next call. False if there is none, or on failure. */
bool connection_next(Connection *connection, amqp_frame_t *frame);

/* Reads the message that follows a deliver or return method. Its body is appended to `body`, or dropped if that is
 * NULL. Returns its properties, valid as long as the method, or NULL on failure. */
const amqp_basic_properties_t *connection_read_message(Connection *connection, GString *body);

/* Sleeps until the socket has one of the poll(2) `events`, the host wants attention, or the time is up. */
void connection_wait(Connection *connection, short events, int timeout_ms);
/* Whether the broker is RabbitMQ, of at least this version. */
bool connection_is_to_rabbitmq(Connection *connection, unsigned major, unsigned minor);
bool connection_is_writable(Connection *connection);
/* While corked, small writes are gathered into full packets. */
void connection_cork(Connection *connection, bool corked);
