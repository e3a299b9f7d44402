#include "daemon/monitor.h"

#include "daemon/metrics.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <unistd.h>

#define LONGEST_SCRAPE (3 * SECOND)
#define PLAIN_TEXT "text/plain; charset=utf-8"

enum {
    MOST_CONNECTIONS = 128,
    IDLE_TIMEOUT_S = 10
};

struct Monitor {
    char *address;
    Meters *meters;
    struct MHD_Daemon *server;
    uv_poll_t poll;
    bool is_readable;
    GPtrArray *scrapes; /* Of suspended connections. */
    Micros scrapes_due, run_at;
    /* During a step: */
    const Pipeline *pipeline;
    const char *why_not_ready;
    Micros now;
};

/* HOST:PORT, [IPV6]:PORT, or :PORT for every IPv4 address. Returns the host, or NULL. */
static char *split_address(const char *address, const char **port)
{
    const char *colon = strrchr(address, ':');
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, NULL, NULL))
        return NULL;
    *port = colon + 1;
    if (colon == address)
        return g_strdup("0.0.0.0");
    bool bracketed = *address == '[' && colon[-1] == ']';
    return bracketed ? g_strndup(address + 1, colon - address - 2) : g_strndup(address, colon - address);
}

static const char *address_of(const Section *daemon)
{
    const char *address = section_text(daemon, "listen");
    return address && *address ? address : NULL;
}

bool monitor_check(const Section *daemon, GError **error)
{
    const char *address = address_of(daemon), *port;
    g_autofree char *host = address ? split_address(address, &port) : NULL;
    return !address || host || section_fail(daemon, "listen", error, "expected HOST:PORT, such as 127.0.0.1:9464");
}

static int open_socket(const char *address, GError **error)
{
    const char *port = NULL;
    g_autofree char *host = split_address(address, &port);
    struct addrinfo *found;
    int status = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0) {
        fail(error, ERROR_FAILED, "cannot listen on %s: %s; change listen in [outboxd]", address, gai_strerror(status));
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, MOST_CONNECTIONS) != 0) {
        fail(error, ERROR_FAILED, "cannot listen on %s: %s; free that address, or change listen in [outboxd]", address,
             g_strerror(errno));
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type, const char *body)
{
    struct MHD_Response *response = MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* `*has_waited` is the request's own pointer, which libmicrohttpd starts at NULL. */
static enum MHD_Result serve_metrics(Monitor *monitor, struct MHD_Connection *connection, void **has_waited)
{
    Meters *meters = monitor->meters;
    bool is_fresh = monitor->now < meters->status_good_until;
    if (!is_fresh && !*has_waited && monitor->pipeline) {
        *has_waited = monitor;
        meters->status_wanted = true;
        if (monitor->scrapes->len == 0)
            monitor->scrapes_due = monitor->now + LONGEST_SCRAPE;
        g_ptr_array_add(monitor->scrapes, connection);
        MHD_suspend_connection(connection);
        return MHD_YES;
    }
    g_autoptr(json_t) report = json_pack("{s{}}", "transports");
    if (monitor->pipeline)
        pipeline_report(monitor->pipeline, report, monitor->now);
    bool has_status = is_fresh || (*has_waited && !meters->status_wanted);
    g_autoptr(GString) text = metrics_render(meters, report, has_status ? meters->status : NULL);
    return respond(connection, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text->str);
}

static enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *path, const char *method,
                                  const char *version G_GNUC_UNUSED, const char *body G_GNUC_UNUSED,
                                  size_t *body_size G_GNUC_UNUSED, void **request)
{
    Monitor *monitor = owner;
    if (!g_str_equal(method, MHD_HTTP_METHOD_GET) && !g_str_equal(method, MHD_HTTP_METHOD_HEAD))
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET and HEAD\n");
    if (g_str_equal(path, "/metrics"))
        return serve_metrics(monitor, connection, request);
    if (g_str_equal(path, "/readyz") && monitor->why_not_ready)
        return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT, monitor->why_not_ready);
    if (g_str_equal(path, "/readyz") || g_str_equal(path, "/healthz"))
        return respond(connection, MHD_HTTP_OK, PLAIN_TEXT, "ok\n");
    return respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT, "try /metrics, /healthz or /readyz\n");
}

static void on_readable(uv_poll_t *poll, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    ((Monitor *)poll->data)->is_readable = true;
}

static Monitor *monitor_start(uv_loop_t *loop, Meters *meters, const char *address, GError **error)
{
    int fd = open_socket(address, error);
    if (fd < 0)
        return NULL;
    g_autofree Monitor *monitor = g_new0(Monitor, 1);
    monitor->server = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, monitor,
                                       MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS,
                                       MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_S, MHD_OPTION_END);
    if (!monitor->server) {
        fail(error, ERROR_FAILED, "cannot serve on %s; raise the limit on open files", address);
        return NULL;
    }
    monitor->address = g_strdup(address);
    monitor->meters = meters;
    monitor->scrapes = g_ptr_array_new();
    uv_poll_init(loop, &monitor->poll, MHD_get_daemon_info(monitor->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    monitor->poll.data = monitor;
    uv_poll_start(&monitor->poll, UV_READABLE, on_readable);
    return g_steal_pointer(&monitor);
}

static void resume_scrapes(Monitor *monitor)
{
    while (monitor->scrapes->len > 0)
        MHD_resume_connection(g_ptr_array_steal_index(monitor->scrapes, monitor->scrapes->len - 1));
    monitor->run_at = 0;
}

Micros monitor_step(Monitor *monitor, const Pipeline *pipeline, const char *why_not_ready, Micros now)
{
    if (monitor->scrapes->len > 0 && (!monitor->meters->status_wanted || now >= monitor->scrapes_due))
        resume_scrapes(monitor);
    if (monitor->is_readable || now >= monitor->run_at) {
        monitor->is_readable = false;
        monitor->pipeline = pipeline;
        monitor->why_not_ready = why_not_ready;
        monitor->now = now;
        MHD_run(monitor->server);
        MHD_UNSIGNED_LONG_LONG wait_ms;
        monitor->run_at = MHD_get_timeout(monitor->server, &wait_ms) ? now + (Micros)wait_ms * MILLISECOND : NEVER;
    }
    return MIN(monitor->run_at, monitor->scrapes->len > 0 ? monitor->scrapes_due : NEVER);
}

static void on_closed(uv_handle_t *poll)
{
    Monitor *monitor = poll->data;
    g_ptr_array_unref(monitor->scrapes);
    g_free(monitor->address);
    g_free(monitor);
}

void monitor_stop(Monitor *monitor)
{
    uv_close((uv_handle_t *)&monitor->poll, on_closed);
    resume_scrapes(monitor); /* libmicrohttpd refuses to stop with any suspended. */
    MHD_stop_daemon(monitor->server);
}

bool monitor_configure(Monitor **slot, uv_loop_t *loop, Meters *meters, const Section *daemon, GError **error)
{
    const char *address = address_of(daemon);
    g_autofree char *old_address = *slot ? g_strdup((*slot)->address) : NULL;
    if (g_strcmp0(address, old_address) == 0)
        return true;
    /* The old socket goes first, since the new address may overlap it. */
    g_clear_pointer(slot, monitor_stop);
    if (!address || (*slot = monitor_start(loop, meters, address, error)))
        return true;
    if (old_address)
        *slot = monitor_start(loop, meters, old_address, NULL);
    return false;
}
