/* What sending and receiving share: settings become a librdkafka client, and its errors become text fit for a log. */
#pragma once

#include <glib.h>
#include <librdkafka/rdkafka.h>
#include <outboxd/plugin.h>

enum {
    TEXT_BYTES = 768
};

#define TOPIC_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

/* A librdkafka property. A list of them ends with a NULL name. */
typedef struct Property {
    const char *name;
    const char *value;      /* NULL: left unset. */
    const char *needed_for; /* If set, a user's different value is refused, with this as the reason. */
} Property;

/* The entries that both halves have in their option tables. */
/* clang-format off */
#define CLIENT_OPTIONS \
    {.name = "brokers", .flags = OUTBOXD_REQUIRED, .help = "bootstrap brokers: host:port, separated by commas"}, \
    {.name = "kafka.*", .flags = OUTBOXD_SECRET, .help = "any librdkafka property that keeps the promises"}
/* clang-format on */

/* Applies `properties`, then the user's kafka.* keys. Returns NULL, after `fail`, if one is refused. */
rd_kafka_conf_t *client_configure(const outboxd_host *host, const Property *properties);

/* Consumes `conf`, which may be NULL. librdkafka judges how properties go together only as it makes a client, so this
 * makes one that connects nowhere. Returns false after `fail`. */
bool client_check(const outboxd_host *host, rd_kafka_type_t type, rd_kafka_conf_t *conf);

/* For a value that librdkafka is known to accept. */
void client_override(rd_kafka_conf_t *conf, const char *name, const char *value);

/* Consumes `conf`. Returns NULL with the cause in `problem`. */
rd_kafka_t *client_new(const outboxd_host *host, rd_kafka_type_t type, rd_kafka_conf_t *conf, char problem[TEXT_BYTES]);

/* Warns if the installed librdkafka cannot log in to every Kafka version with the chosen mechanism. */
void client_warn_of_login(const outboxd_host *host);

/* Copies a message of librdkafka's, without secrets and with a remedy where we know one. */
void client_explain(const outboxd_host *host, const char *message, char explanation[TEXT_BYTES]);

/* Whether an error event says that a broker refused the credentials. librdkafka would offer them again several times a
 * second, which can lock the account, so end the client at once. */
bool client_login_refused(rd_kafka_event_t *error);

/* Passes on an event of the main queue, if it is a line of librdkafka's log. */
void client_log(const outboxd_host *host, rd_kafka_event_t *event);

/* Asks any broker for metadata. The error is RD_KAFKA_RESP_ERR__TRANSPORT if none is connected in that time. */
rd_kafka_resp_err_t client_ask_broker(rd_kafka_t *client, int64_t timeout_ms);

/* Asks a broker for metadata within `connect_timeout`. Empties `errors`, the client's main queue.
 * Returns false after `fail`. */
bool client_probe(const outboxd_host *host, rd_kafka_t *client, rd_kafka_queue_t *errors);

/* Returns a new eventfd, or -1 after `fail`. */
int client_event_fd(const outboxd_host *host);

/* Makes `*event_fd` readable whenever `queue` stops being empty; NULL ends that. */
void client_signal(rd_kafka_queue_t *queue, const int *event_fd);

/* Sleeps until `event_fd` or `wake_fd` (either may be -1) is readable, and resets `event_fd`. */
void client_wait(int event_fd, int wake_fd, int64_t timeout_ms);

int64_t client_now_ms(void);
