#include "client.h"

#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <syslog.h>

#define PREFIX "kafka."

enum {
    PROBE_STEP_MS = 20
};

static const Property common_properties[] = {
    {"client.id", "outboxd", NULL},
    {"socket.nagle.disable", "true", NULL},
    {"socket.keepalive.enable", "true", NULL},
    {"reconnect.backoff.max.ms", "1000", NULL},
    {"bootstrap.servers", NULL, "the `brokers` key sets it"},
    {"enabled_events", NULL, "the plugin depends on librdkafka's events"},
    {"log.queue", "true", "librdkafka's log goes to outboxd's"},
    {0},
};

static const char *canonical_name(const char *name)
{
    static const char *const aliases[][2] = {
        {"metadata.broker.list", "bootstrap.servers"}, {"request.required.acks", "acks"},
        {"delivery.timeout.ms", "message.timeout.ms"}, {"message.send.max.retries", "retries"},
        {"sasl.mechanisms", "sasl.mechanism"},         {"auto.commit.enable", "enable.auto.commit"},
    };
    /* librdkafka takes "topic.acks" for "acks". */
    if (g_str_has_prefix(name, "topic."))
        name += strlen("topic.");
    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
        if (strcmp(name, aliases[i][0]) == 0)
            return aliases[i][1];
    return name;
}

/* The user's value of a property, or `otherwise`. */
static const char *user_value(const outboxd_host *host, const char *name, const char *otherwise)
{
    const outboxd_setting *setting;
    for (size_t i = 0; (setting = host->setting(host, i)); i++)
        if (g_str_has_prefix(setting->name, PREFIX) &&
            strcmp(canonical_name(setting->name + strlen(PREFIX)), name) == 0)
            otherwise = setting->value;
    return otherwise;
}

/* ---- Messages ---- */

static bool is_secret(const char *name)
{
    static const char *const marks[] = {"password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"};
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

static GString *without_secrets(const outboxd_host *host, const char *message)
{
    GString *text = g_string_new(message);
    const outboxd_setting *setting;
    for (size_t i = 0; (setting = host->setting(host, i)); i++)
        if (*setting->value && is_secret(setting->name))
            g_string_replace(text, setting->value, "***", 0);
    return text;
}

static bool uses_sasl(const outboxd_host *host)
{
    return g_ascii_strncasecmp(user_value(host, "security.protocol", ""), "sasl", strlen("sasl")) == 0;
}

/* Says which brokers the installed librdkafka cannot log in to, or returns NULL. */
static char *login_limit(const outboxd_host *host)
{
    if (!uses_sasl(host))
        return NULL;
    const char *mechanism = user_value(host, "sasl.mechanism", "GSSAPI");
    const char *needed = NULL;
    if (g_str_has_prefix(mechanism, "SCRAM") && rd_kafka_version() < 0x02060100)
        needed = "2.6.1";
    else if (strcmp(mechanism, "GSSAPI") == 0 && rd_kafka_version() < 0x020b0000)
        needed = "2.11";
    if (!needed)
        return NULL;
    return g_strdup_printf("librdkafka %s cannot log in to Kafka 4.0 or later with %s: for such brokers install "
                           "librdkafka %s or later, or use PLAIN over TLS or a client certificate",
                           rd_kafka_version_str(), mechanism, needed);
}

void client_warn_of_login(const outboxd_host *host)
{
    g_autofree char *limit = login_limit(host);
    if (limit)
        host->log(host, OUTBOXD_LOG_WARNING, "%s", limit);
}

void client_explain(const outboxd_host *host, const char *message, char explanation[TEXT_BYTES])
{
    g_autoptr(GString) text = without_secrets(host, message);
    /* "(after 3ms in state CONNECT)" would make every repeat look new. */
    const char *timing = g_strrstr(text->str, " (after ");
    if (timing)
        g_string_truncate(text, (gsize)(timing - text->str));
    g_autofree char *limit = strstr(text->str, "SASL") ? login_limit(host) : NULL;
    if (limit)
        g_string_append_printf(text, " (%s)", limit);
    g_strlcpy(explanation, g_strdelimit(text->str, "\r\n", ' '), TEXT_BYTES);
}

bool client_login_refused(rd_kafka_event_t *error)
{
    /* The code also stands for a handshake that was cut, and for a token that could not be fetched. */
    return rd_kafka_event_error(error) == RD_KAFKA_RESP_ERR__AUTHENTICATION &&
           strstr(rd_kafka_event_error_string(error), "SASL authentication error");
}

void client_log(const outboxd_host *host, rd_kafka_event_t *event)
{
    const char *facility = NULL;
    const char *message = NULL;
    int level = 0;
    if (rd_kafka_event_log(event, &facility, &message, &level) != 0)
        return;
    /* Connection failures and fatal errors also arrive as error events. */
    bool reported_elsewhere = !strcmp(facility, "FAIL") || !strcmp(facility, "FATAL");
    bool about_our_choice = !strcmp(facility, "CONFWARN") && strstr(message, "enable.gapless.guarantee");
    outboxd_log_level ours = OUTBOXD_LOG_DEBUG;
    if (level == LOG_DEBUG)
        ours = OUTBOXD_LOG_INFO; /* Only kafka.debug makes these, so the user wants them. */
    else if (level <= LOG_WARNING && !reported_elsewhere && !about_our_choice)
        ours = OUTBOXD_LOG_WARNING;
    g_autoptr(GString) text = without_secrets(host, message);
    host->log(host, ours, "librdkafka: %s", text->str);
}

/* ---- Configuration ---- */

static bool set(const outboxd_host *host, rd_kafka_conf_t *conf, const char *key, const char *name, const char *value)
{
    char problem[TEXT_BYTES];
    if (rd_kafka_conf_set(conf, name, value, problem, sizeof problem) == RD_KAFKA_CONF_OK)
        return true;
    g_autoptr(GString) text = without_secrets(host, problem);
    host->fail(host, key, "librdkafka %s refuses %s: %s", rd_kafka_version_str(), key ? key : name, text->str);
    return false;
}

static bool set_all(const outboxd_host *host, rd_kafka_conf_t *conf, const Property *properties)
{
    for (const Property *each = properties; each->name; each++)
        if (each->value && !set(host, conf, NULL, each->name, each->value))
            return false;
    return true;
}

static bool permitted(const outboxd_host *host, const outboxd_setting *setting, const Property *properties)
{
    const char *name = canonical_name(setting->name + strlen(PREFIX));
    const char *value = strcmp(name, "acks") == 0 && strcmp(setting->value, "-1") == 0 ? "all" : setting->value;
    for (const Property *each = properties; each->name; each++) {
        if (!each->needed_for || strcmp(each->name, name) != 0)
            continue;
        if (each->value && g_ascii_strcasecmp(each->value, value) == 0)
            return true;
        host->fail(host, setting->name, "%s cannot be %s%s: %s; remove the line", setting->name,
                   each->value ? "other than " : "set", each->value ? each->value : "", each->needed_for);
        return false;
    }
    return true;
}

static bool set_users(const outboxd_host *host, rd_kafka_conf_t *conf, const Property *properties)
{
    const outboxd_setting *setting;
    for (size_t i = 0; (setting = host->setting(host, i)); i++) {
        if (!g_str_has_prefix(setting->name, PREFIX))
            continue;
        if (!permitted(host, setting, common_properties) || !permitted(host, setting, properties) ||
            !set(host, conf, setting->name, setting->name + strlen(PREFIX), setting->value))
            return false;
    }
    return true;
}

rd_kafka_conf_t *client_configure(const outboxd_host *host, const Property *properties)
{
    const char *brokers = host->option(host, "brokers");
    if (strchr(brokers, '@')) {
        host->fail(host, "brokers",
                   "brokers must be host:port, separated by commas; a login goes in kafka.sasl.username and "
                   "kafka.sasl.password");
        return NULL;
    }
    g_autofree char *setup_ms = g_strdup_printf("%d", (int)CLAMP(host->connect_timeout_ms, 1000, G_MAXINT));
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    if (set(host, conf, "brokers", "bootstrap.servers", brokers) &&
        set(host, conf, NULL, "socket.connection.setup.timeout.ms", setup_ms) &&
        set_all(host, conf, common_properties) && set_all(host, conf, properties) && set_users(host, conf, properties))
        return conf;
    rd_kafka_conf_destroy(conf);
    return NULL;
}

void client_override(rd_kafka_conf_t *conf, const char *name, const char *value)
{
    rd_kafka_conf_res_t outcome = rd_kafka_conf_set(conf, name, value, NULL, 0);
    g_assert(outcome == RD_KAFKA_CONF_OK);
}

/* ---- Clients ---- */

rd_kafka_t *client_new(const outboxd_host *host, rd_kafka_type_t type, rd_kafka_conf_t *conf, char problem[TEXT_BYTES])
{
    char message[TEXT_BYTES];
    rd_kafka_t *client = rd_kafka_new(type, conf, message, sizeof message);
    if (!client) {
        rd_kafka_conf_destroy(conf);
        client_explain(host, message, problem);
        return NULL;
    }
    rd_kafka_set_log_queue(client, NULL);
    return client;
}

/* The kafka.* key that a message of librdkafka's names, or NULL. */
static const char *key_named_in(const outboxd_host *host, const char *message)
{
    const outboxd_setting *setting;
    for (size_t i = 0; (setting = host->setting(host, i)); i++)
        if (g_str_has_prefix(setting->name, PREFIX) && strstr(message, canonical_name(setting->name + strlen(PREFIX))))
            return setting->name;
    return NULL;
}

bool client_check(const outboxd_host *host, rd_kafka_type_t type, rd_kafka_conf_t *conf)
{
    if (!conf)
        return false;
    client_override(conf, "bootstrap.servers", "");
    /* These two would fetch a ticket or a token at once. */
    const char *mechanism = user_value(host, "sasl.mechanism", "GSSAPI");
    if (uses_sasl(host) && (strcmp(mechanism, "GSSAPI") == 0 || strcmp(mechanism, "OAUTHBEARER") == 0))
        client_override(conf, "security.protocol", "plaintext");
    char problem[TEXT_BYTES];
    rd_kafka_t *client = client_new(host, type, conf, problem);
    if (!client) {
        host->fail(host, key_named_in(host, problem), "librdkafka %s refuses the kafka.* settings: %s",
                   rd_kafka_version_str(), problem);
        return false;
    }
    rd_kafka_destroy_flags(client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    return true;
}

rd_kafka_resp_err_t client_ask_broker(rd_kafka_t *client, int64_t timeout_ms)
{
    const struct rd_kafka_metadata *metadata = NULL;
    rd_kafka_resp_err_t error = rd_kafka_metadata(client, 0, NULL, &metadata, (int)CLAMP(timeout_ms, 1, G_MAXINT));
    if (!error)
        rd_kafka_metadata_destroy(metadata);
    return error;
}

/* Empties `errors`, and leaves the last of them in `cause`. Returns whether a login was refused. */
static bool take_errors(const outboxd_host *host, rd_kafka_queue_t *errors, char cause[TEXT_BYTES])
{
    bool refused = false;
    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(errors, 0)); rd_kafka_event_destroy(event)) {
        if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_ERROR) {
            client_log(host, event);
        } else if (!refused && rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
            client_explain(host, rd_kafka_event_error_string(event), cause);
            refused = client_login_refused(event);
        }
    }
    return refused;
}

bool client_probe(const outboxd_host *host, rd_kafka_t *client, rd_kafka_queue_t *errors)
{
    char cause[TEXT_BYTES] = "no answer within connect_timeout";
    int64_t end_ms = client_now_ms() + host->connect_timeout_ms;
    /* It waits for a connection in short steps, to stop at the first refused login. */
    rd_kafka_resp_err_t error;
    do {
        error = client_ask_broker(client, PROBE_STEP_MS);
        if (error && error != RD_KAFKA_RESP_ERR__TRANSPORT)
            error = client_ask_broker(client, end_ms - client_now_ms());
        if (error)
            client_wait(-1, -1, 1); /* Some errors come at once. */
    } while (error && !take_errors(host, errors, cause) && client_now_ms() < end_ms);
    if (error)
        host->fail(host, "brokers", "cannot connect to Kafka: %s; check `brokers` and the kafka.* settings", cause);
    return !error;
}

int client_event_fd(const outboxd_host *host)
{
    int event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event_fd < 0)
        host->fail(host, NULL, "cannot create an eventfd: %s", g_strerror(errno));
    return event_fd;
}

static void on_queue_filled(rd_kafka_t *client G_GNUC_UNUSED, void *event_fd)
{
    eventfd_write(*(const int *)event_fd, 1);
}

void client_signal(rd_kafka_queue_t *queue, const int *event_fd)
{
    rd_kafka_queue_cb_event_enable(queue, event_fd ? on_queue_filled : NULL, (void *)event_fd);
}

void client_wait(int event_fd, int wake_fd, int64_t timeout_ms)
{
    struct pollfd fds[] = {{.fd = event_fd, .events = POLLIN}, {.fd = wake_fd, .events = POLLIN}};
    eventfd_t count;
    if (poll(fds, G_N_ELEMENTS(fds), (int)CLAMP(timeout_ms, 0, G_MAXINT)) > 0 && fds[0].revents)
        eventfd_read(event_fd, &count);
}

int64_t client_now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}
