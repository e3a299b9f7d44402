#include "connection.h"

#include "tls.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FRAME_MAX_BYTES = 131072,
    GOODBYE_MS = 200
};

static char **split_urls(const outboxd_host *host)
{
    /* A comma that no scheme follows may be part of a password. */
    return g_regex_split_simple("\\s*,\\s*(?=amqps?://)", host->option(host, "url"), 0, 0);
}

static bool logs_in_by_certificate(const outboxd_host *host)
{
    return g_str_equal(host->option(host, "auth"), "external");
}

static bool check_urls(const outboxd_host *host)
{
    bool needs_tls = host->option(host, "ca_file") || host->option(host, "cert_file");
    g_auto(GStrv) urls = split_urls(host);
    guint index = 0;
    do {
        struct amqp_connection_info broker;
        if (!urls[index] || amqp_parse_url(urls[index], &broker) != AMQP_STATUS_OK || strpbrk(broker.host, ", ")) {
            host->fail(host, "url",
                       "URL %u is malformed: write amqp[s]://USER:PASSWORD@HOST:PORT/VHOST with no query, "
                       "percent-encode any of :/?#[]@%% in its parts, and separate whole URLs with commas",
                       index + 1);
            return false;
        }
        if (needs_tls && !broker.ssl) {
            host->fail(host, "url", "URL %u does not use TLS, yet ca_file or cert_file is set: write amqps://",
                       index + 1);
            return false;
        }
    } while (urls[++index]);
    return true;
}

bool connection_check(const outboxd_host *host)
{
    if (!check_urls(host))
        return false;
    int64_t heartbeat_ms = host->number(host, "heartbeat");
    if (heartbeat_ms < 1000 || heartbeat_ms / 1000 > UINT16_MAX) {
        host->fail(host, "heartbeat", "heartbeat must lie between 1s and 18h");
        return false;
    }
    if (!host->option(host, "cert_file") && (logs_in_by_certificate(host) || host->option(host, "key_file"))) {
        host->fail(host, logs_in_by_certificate(host) ? "auth" : "key_file",
                   "this needs a client certificate: set cert_file");
        return false;
    }
    if (strlen(host->option(host, "key_header")) > SHORT_STRING_MAX) {
        host->fail(host, "key_header", "AMQP limits a header's name to %d bytes", SHORT_STRING_MAX);
        return false;
    }
    return true;
}

void connection_init(Connection *connection, const outboxd_host *host)
{
    *connection = (Connection){.host = host, .urls = split_urls(host), .fd = -1};
    g_mutex_init(&connection->lock);
}

/* Makes `fd` the socket to interrupt. Returns false if the interrupt has come already. */
static bool watch_socket(Connection *connection, int fd)
{
    g_mutex_lock(&connection->lock);
    if (connection->fd >= 0)
        close(connection->fd);
    connection->fd = fd;
    bool interrupted = connection->interrupted;
    g_mutex_unlock(&connection->lock);
    return !interrupted;
}

void connection_interrupt(Connection *connection)
{
    g_mutex_lock(&connection->lock);
    connection->interrupted = true;
    if (connection->fd >= 0)
        shutdown(connection->fd, SHUT_RDWR);
    g_mutex_unlock(&connection->lock);
}

static void disconnect(Connection *connection)
{
    if (connection->fd >= 0) {
        /* Reset, or the kernel would go on sending what the host has taken back. */
        struct linger reset = {.l_onoff = 1};
        setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
    g_clear_pointer(&connection->state, amqp_destroy_connection);
    watch_socket(connection, -1);
}

static struct timeval to_timeval(int64_t ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}

void connection_close(Connection *connection)
{
    if (connection->state && connection_is_writable(connection)) {
        struct timeval patience = to_timeval(GOODBYE_MS);
        amqp_set_rpc_timeout(connection->state, &patience);
        amqp_connection_close(connection->state, AMQP_REPLY_SUCCESS);
    }
    disconnect(connection);
}

void connection_fini(Connection *connection)
{
    connection_close(connection);
    g_mutex_clear(&connection->lock);
    g_strfreev(connection->urls);
    g_free(connection->address);
    g_free(connection->error);
}

void connection_abort(Connection *connection, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_free(connection->error);
    connection->error = g_strdup_printf("%s: %s", connection->address, reason);
    connection->refusal = 0;
    disconnect(connection);
}

bool connection_ok(Connection *connection, int status)
{
    if (status >= 0)
        return true;
    int system_error = errno;
    const char *tls_error = tls_take_error();
    if (connection->certificate_refusal)
        connection_abort(connection, "the broker's certificate was refused (%s): check ca_file and the host in url",
                         connection->certificate_refusal);
    else if (tls_error)
        connection_abort(connection, "TLS failed (%s)", tls_error);
    else if (status == AMQP_STATUS_HEARTBEAT_TIMEOUT)
        connection_abort(connection, "the broker is silent: it missed two heartbeats");
    else if (status == AMQP_STATUS_TIMEOUT)
        connection_abort(connection, "the broker did not answer within connect_timeout");
    else if (status == AMQP_STATUS_SOCKET_ERROR && connection->fd < 0)
        connection_abort(connection, "cannot connect: check that the broker runs, and the host and port in url");
    else if (status == AMQP_STATUS_SOCKET_ERROR)
        connection_abort(connection, "connection lost (%s)", g_strerror(system_error));
    else
        connection_abort(connection, "%s", amqp_error_string2(status));
    return false;
}

void connection_abort_with(Connection *connection, const amqp_method_t *closing)
{
    const amqp_connection_close_t *whole = closing->decoded;
    const amqp_channel_close_t *channel = closing->decoded;
    bool is_whole = closing->id == AMQP_CONNECTION_CLOSE_METHOD;
    uint16_t code = is_whole ? whole->reply_code : channel->reply_code;
    g_autofree char *reason = bytes_to_text(is_whole ? whole->reply_text : channel->reply_text);
    connection_abort(connection, "%s", reason);
    connection->refusal = code;
}

static bool reply_ok(Connection *connection, amqp_rpc_reply_t reply)
{
    if (reply.reply_type == AMQP_RESPONSE_LIBRARY_EXCEPTION)
        connection_ok(connection, reply.library_error);
    else if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
        connection_abort_with(connection, &reply.reply);
    return connection->state != NULL;
}

bool connection_request_ok(Connection *connection)
{
    return reply_ok(connection, amqp_get_rpc_reply(connection->state));
}

static amqp_table_entry_t capability(const char *name)
{
    return (amqp_table_entry_t){amqp_cstring_bytes(name), {AMQP_FIELD_KIND_BOOLEAN, {.boolean = true}}};
}

static bool log_in(Connection *connection, const struct amqp_connection_info *broker)
{
    const outboxd_host *host = connection->host;
    g_autofree char *name = g_strconcat("outboxd ", host->name, NULL);
    /* The broker sends neither notice unless the client says that it understands them. */
    amqp_table_entry_t capabilities[] = {capability("connection.blocked"), capability("consumer_cancel_notify")};
    amqp_table_entry_t entries[] = {
        {amqp_cstring_bytes("connection_name"), {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(name)}}},
        {amqp_cstring_bytes("capabilities"),
         {AMQP_FIELD_KIND_TABLE, {.table = {G_N_ELEMENTS(capabilities), capabilities}}}},
    };
    amqp_table_t properties = {G_N_ELEMENTS(entries), entries};
    const char *vhost = *broker->vhost ? broker->vhost : "/";
    int heartbeat_s = (int)(host->number(host, "heartbeat") / 1000);
    bool external = logs_in_by_certificate(host);
    /* The broker takes the name from the certificate, but rabbitmq-c fails on an empty one. */
    const char *user = external ? "outboxd" : broker->user;

    bool accepted = reply_ok(
        connection, amqp_login_with_properties(connection->state, vhost, 0, FRAME_MAX_BYTES, heartbeat_s, &properties,
                                               external ? AMQP_SASL_METHOD_EXTERNAL : AMQP_SASL_METHOD_PLAIN, user,
                                               broker->password));
    connection->login_refused = !accepted && connection->refusal == AMQP_ACCESS_REFUSED;
    if (connection->login_refused) {
        g_autofree char *refusal = connection->error;
        connection->error = g_strdup_printf("%s Check %s", refusal, external ? "cert_file" : "the login in url");
    }
    return accepted;
}

static bool open_broker(Connection *connection, const char *url, int64_t budget_ms)
{
    gint64 deadline_us = g_get_monotonic_time() + budget_ms * 1000;
    g_autofree char *parts = g_strdup(url);
    struct amqp_connection_info broker;
    amqp_parse_url(parts, &broker);
    g_free(connection->address);
    connection->address = g_strdup_printf("%s:%d", broker.host, broker.port);
    connection->certificate_refusal = NULL;
    connection->state = amqp_new_connection();

    const char *bad_option = "url";
    amqp_socket_t *socket = broker.ssl ? tls_socket_new(connection->state, connection->host, broker.host,
                                                        &connection->certificate_refusal, &bad_option)
                                       : amqp_tcp_socket_new(connection->state);
    if (!socket) {
        const char *reason = tls_take_error();
        connection_abort(connection, "cannot use %s (%s)", bad_option, reason ? reason : "no reason given");
        return false;
    }
    struct timeval budget = to_timeval(budget_ms);
    if (!connection_ok(connection, amqp_socket_open_noblock(socket, broker.host, broker.port, &budget)))
        return false;
    int fd = fcntl(amqp_socket_get_sockfd(socket), F_DUPFD_CLOEXEC, 0);
    if (!watch_socket(connection, fd) || fd < 0) {
        connection_abort(connection, "%s", fd < 0 ? g_strerror(errno) : "interrupted");
        return false;
    }
    struct timeval rest = to_timeval(MAX(1, (deadline_us - g_get_monotonic_time()) / 1000));
    amqp_set_handshake_timeout(connection->state, &rest);
    amqp_set_rpc_timeout(connection->state, &budget);
    return log_in(connection, &broker);
}

bool connection_open(Connection *connection)
{
    const outboxd_host *host = connection->host;
    guint count = g_strv_length(connection->urls);
    /* The round must end before the host interrupts it, or silent brokers would hide the ones listed after them. */
    int64_t budget_ms = MAX(1, MIN(host->connect_timeout_ms, host->timeout_ms * 9 / 10 / MAX(count, 1)));
    g_autoptr(GString) errors = g_string_new(NULL);

    connection->login_refused = false;
    for (guint tried = 0; tried < count && !connection->login_refused && watch_socket(connection, -1); tried++) {
        if (open_broker(connection, connection->urls[connection->next_url++ % count], budget_ms)) {
            if (errors->len)
                host->log(host, OUTBOXD_LOG_WARNING, "using %s, after %s", connection->address, errors->str);
            return true;
        }
        g_string_append_printf(errors, "%s%s", errors->len ? "; " : "", connection->error);
    }
    g_free(connection->error);
    connection->error = g_strdup(errors->len ? errors->str : "interrupted");
    return false;
}

bool connection_send(Connection *connection, amqp_channel_t channel, amqp_method_number_t id, void *method)
{
    return connection_ok(connection, amqp_send_method(connection->state, channel, id, method));
}

bool connection_next(Connection *connection, amqp_frame_t *frame)
{
    /* Not zero: rabbitmq-c would then never notice missed heartbeats. */
    struct timeval instant = {.tv_usec = 1};
    while (connection->state) {
        amqp_maybe_release_buffers(connection->state);
        int status = amqp_simple_wait_frame_noblock(connection->state, frame, &instant);
        if (status == AMQP_STATUS_TIMEOUT || !connection_ok(connection, status))
            return false;
        if (frame->frame_type != AMQP_FRAME_METHOD)
            continue;
        if (frame->payload.method.id != AMQP_CONNECTION_CLOSE_METHOD)
            return true;
        connection_abort_with(connection, &frame->payload.method);
    }
    return false;
}

static bool read_frame(Connection *connection, uint8_t type, amqp_frame_t *frame)
{
    if (!connection_ok(connection, amqp_simple_wait_frame(connection->state, frame)))
        return false;
    if (frame->frame_type != type)
        connection_abort(connection, "the broker broke off a message");
    return connection->state != NULL;
}

/* Not amqp_read_message(): that fails on an empty header name, so one such message would stop its queue. */
const amqp_basic_properties_t *connection_read_message(Connection *connection, GString *body)
{
    amqp_frame_t header;
    if (!read_frame(connection, AMQP_FRAME_HEADER, &header))
        return NULL;
    for (uint64_t size = 0; size < header.payload.properties.body_size;) {
        amqp_frame_t frame;
        if (!read_frame(connection, AMQP_FRAME_BODY, &frame))
            return NULL;
        amqp_bytes_t fragment = frame.payload.body_fragment;
        if (body)
            g_string_append_len(body, fragment.bytes, (gssize)fragment.len);
        size += fragment.len;
    }
    return header.payload.properties.decoded;
}

void connection_wait(Connection *connection, short events, int timeout_ms)
{
    struct pollfd watched[] = {
        {.fd = events ? connection->fd : -1, .events = events},
        {.fd = connection->host->wake_fd, .events = POLLIN},
    };
    poll(watched, G_N_ELEMENTS(watched), timeout_ms);
}

bool connection_is_to_rabbitmq(Connection *connection, unsigned major, unsigned minor)
{
    const amqp_table_t *properties = amqp_get_server_properties(connection->state);
    amqp_field_value_t product = table_find(*properties, "product");
    amqp_field_value_t version = table_find(*properties, "version");
    if (!field_is_string(&product) || !field_is_string(&version) || !bytes_equal(product.value.bytes, "RabbitMQ"))
        return false;
    g_autofree char *text = bytes_to_text(version.value.bytes);
    char *rest = NULL;
    guint64 its_major = g_ascii_strtoull(text, &rest, 10);
    return its_major > major || (its_major == major && *rest && g_ascii_strtoull(rest + 1, NULL, 10) >= minor);
}

bool connection_is_writable(Connection *connection)
{
    return poll(&(struct pollfd){.fd = connection->fd, .events = POLLOUT}, 1, 0) > 0;
}

void connection_cork(Connection *connection, bool corked)
{
    if (connection->state)
        setsockopt(connection->fd, IPPROTO_TCP, TCP_CORK, &(int){corked}, sizeof(int));
}
