#include "client.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    /* Many servers close a connection after 5 idle seconds, and a request that races with that may have arrived. */
    CONNECTION_IDLE_S = 3,
    /* Busy connections follow a change in DNS after this long. */
    CONNECTION_LIFETIME_S = 300,
    RETRY_AFTER_MAX_S = 3600,
    KEPT_BUFFER_BYTES = 16 * 1024,
};

/* An easy handle. It serves one request after another, because setting one up costs more than a request. */
typedef struct Transfer {
    HttpClient *client;
    CURL *easy;
    HttpRequest request;
    HttpCallback callback;
    void *data;
    int64_t started_us;
    bool sent;
    bool truncated;
    GString *response;
    char error[CURL_ERROR_SIZE];
} Transfer;

struct HttpClient {
    const outboxd_host *host;
    CURLM *multi;
    /* struct pollfd: the host's wake_fd, then libcurl's sockets. epoll would cost two more calls for each request. */
    GArray *watched;
    GArray *ready;    /* A copy for serving them, which changes the original. */
    int64_t timer_us; /* When libcurl wants to be called; negative for never. */
    size_t response_limit;
    bool speaks_http2;    /* The last answer came that way. */
    GPtrArray *transfers; /* Owns them all. */
    GPtrArray *idle;
};

static size_t on_body(char *data, size_t size, size_t count, void *user)
{
    Transfer *self = user;
    size_t taken = MIN(size * count, self->client->response_limit - self->response->len);
    g_string_append_len(self->response, data, (gssize)taken);
    self->truncated = taken < size * count;
    return taken;
}

/* When a reused connection dies before it answers, libcurl quietly sends the request again. This stops that. */
static int on_request(void *user, char *server_ip G_GNUC_UNUSED, char *local_ip G_GNUC_UNUSED,
                      int server_port G_GNUC_UNUSED, int local_port G_GNUC_UNUSED)
{
    Transfer *self = user;
    if (self->sent && !self->request.repeatable)
        return CURL_PREREQFUNC_ABORT;
    self->sent = true;
    return CURL_PREREQFUNC_OK;
}

static int on_socket(CURL *easy G_GNUC_UNUSED, curl_socket_t fd, int what, void *user, void *mark G_GNUC_UNUSED)
{
    GArray *watched = ((HttpClient *)user)->watched;
    for (guint i = 1; i < watched->len; i++) {
        if (g_array_index(watched, struct pollfd, i).fd == fd) {
            g_array_remove_index_fast(watched, i);
            break;
        }
    }
    if (what != CURL_POLL_REMOVE) {
        short events = (short)((what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0));
        g_array_append_vals(watched, &(struct pollfd){.fd = fd, .events = events}, 1);
    }
    return 0;
}

static int on_timer(CURLM *multi G_GNUC_UNUSED, long timeout_ms, void *user)
{
    HttpClient *self = user;
    self->timer_us = timeout_ms < 0 ? -1 : g_get_monotonic_time() + timeout_ms * 1000;
    return 0;
}

/* The kernel goes on sending a request that was given up, so it could arrive after a lookup has said "absent". This
 * limits that to `timeout` where nobody resets the socket: after a crash, or on a shared HTTP/2 connection. */
static int limit_resending(void *user, curl_socket_t fd, curlsocktype purpose G_GNUC_UNUSED)
{
    const outboxd_host *host = user;
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){(int)MIN(host->timeout_ms, INT_MAX)}, sizeof(int));
    return CURL_SOCKOPT_OK;
}

/* Resets the connection if the server has not yet taken all that was written. */
static int close_socket(void *user G_GNUC_UNUSED, curl_socket_t fd)
{
    int undelivered_bytes = 0;
    if (ioctl(fd, SIOCOUTQ, &undelivered_bytes) == 0 && undelivered_bytes > 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return close(fd);
}

static void set_connection_options(CURL *easy, const outboxd_host *host)
{
    const char *proxy = host->option(host, "proxy");
    const char *ca_file = host->option(host, "ca_file");
    /* Empty, not NULL, so that the environment's proxy variables do not apply. */
    curl_easy_setopt(easy, CURLOPT_PROXY, proxy ? proxy : "");
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION,
                     (long)(host->number(host, "http2") ? CURL_HTTP_VERSION_2TLS : CURL_HTTP_VERSION_1_1));
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    if (ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(easy, CURLOPT_SSLCERT, host->option(host, "cert_file"));
    curl_easy_setopt(easy, CURLOPT_SSLKEY, host->option(host, "key_file"));
    /* Without a password, OpenSSL would prompt for one. */
    const char *password = host->option(host, "key_password");
    curl_easy_setopt(easy, CURLOPT_KEYPASSWD, password ? password : "");
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)host->connect_timeout_ms);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)host->timeout_ms);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, (long)CONNECTION_IDLE_S);
    curl_easy_setopt(easy, CURLOPT_MAXLIFETIME_CONN, (long)CONNECTION_LIFETIME_S);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, limit_resending);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, host);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Otherwise a timeout during a DNS lookup blocks until that lookup ends. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
}

static Transfer *transfer_new(HttpClient *client)
{
    Transfer *self = g_new0(Transfer, 1);
    self->client = client;
    self->response = g_string_new(NULL);
    self->easy = curl_easy_init();
    set_connection_options(self->easy, client->host);
    curl_easy_setopt(self->easy, CURLOPT_USERAGENT, "outboxd");
    curl_easy_setopt(self->easy, CURLOPT_PRIVATE, self);
    curl_easy_setopt(self->easy, CURLOPT_ERRORBUFFER, self->error);
    curl_easy_setopt(self->easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(self->easy, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(self->easy, CURLOPT_PREREQFUNCTION, on_request);
    curl_easy_setopt(self->easy, CURLOPT_PREREQDATA, self);
    return self;
}

static void transfer_free(void *data)
{
    Transfer *self = data;
    curl_multi_remove_handle(self->client->multi, self->easy);
    curl_easy_cleanup(self->easy);
    request_clear(&self->request);
    g_string_free(self->response, TRUE);
    g_free(self);
}

static const char *transfer_cause(const Transfer *self, CURLcode code)
{
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return "the server closed the connection";
    return *self->error ? self->error : curl_easy_strerror(code);
}

/* TLS 1.3 refuses a client certificate only after the client has begun its request. */
static bool certificate_was_refused(const Transfer *self)
{
    return strstr(self->error, "alert") && (strstr(self->error, "certificate") || strstr(self->error, "unknown ca"));
}

static void describe_failure(const Transfer *self, CURLcode code, HttpAnswer *answer)
{
    answer->cause = transfer_cause(self, code);
    answer->sent = self->sent && !certificate_was_refused(self);
    if (!answer->sent || code == CURLE_COULDNT_CONNECT)
        answer->failure = HTTP_UNREACHABLE;
    else if (code == CURLE_OPERATION_TIMEDOUT)
        answer->failure = HTTP_TIMED_OUT;
    else if (code == CURLE_ABORTED_BY_CALLBACK && self->client->speaks_http2)
        answer->failure = HTTP_RETIRED;
    else
        answer->failure = HTTP_CUT_OFF;
}

static void describe_response(const Transfer *self, HttpAnswer *answer)
{
    curl_off_t retry_after_s = 0;
    const char *type = NULL;
    long version = 0;
    curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &answer->status);
    curl_easy_getinfo(self->easy, CURLINFO_RETRY_AFTER, &retry_after_s);
    curl_easy_getinfo(self->easy, CURLINFO_CONTENT_TYPE, &type);
    curl_easy_getinfo(self->easy, CURLINFO_HTTP_VERSION, &version);
    self->client->speaks_http2 = version == CURL_HTTP_VERSION_2_0;
    answer->sent = true;
    answer->body = (outboxd_bytes){self->response->str, self->response->len};
    answer->truncated = self->truncated;
    answer->is_html = type && g_ascii_strncasecmp(type, "text/html", strlen("text/html")) == 0;
    answer->retry_after_ms = CLAMP(retry_after_s, 0, RETRY_AFTER_MAX_S) * 1000;
}

static void transfer_finish(Transfer *self, CURLcode code)
{
    HttpAnswer answer = {.elapsed_ms = (g_get_monotonic_time() - self->started_us) / 1000};
    if (code == CURLE_OK || self->truncated)
        describe_response(self, &answer);
    else
        describe_failure(self, code, &answer);
    curl_multi_remove_handle(self->client->multi, self->easy);
    request_clear(&self->request);

    self->callback(self->data, &answer);

    if (self->response->allocated_len > KEPT_BUFFER_BYTES) {
        g_string_free(self->response, TRUE);
        self->response = g_string_new(NULL);
    }
    g_ptr_array_add(self->client->idle, self);
}

void client_start(HttpClient *client, HttpRequest *request, HttpCallback callback, void *data)
{
    if (!client->idle->len) {
        Transfer *added = transfer_new(client);
        g_ptr_array_add(client->transfers, added);
        g_ptr_array_add(client->idle, added);
    }
    Transfer *self = g_ptr_array_steal_index_fast(client->idle, client->idle->len - 1);
    self->request = *request;
    self->callback = callback;
    self->data = data;
    self->started_us = g_get_monotonic_time();
    self->sent = self->truncated = false;
    g_string_truncate(self->response, 0);

    curl_easy_setopt(self->easy, CURLOPT_URL, request->url);
    curl_easy_setopt(self->easy, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(self->easy, CURLOPT_CUSTOMREQUEST, request->method);
    /* Wait to learn whether the first connection can carry them all. Only TLS can say so before an answer. */
    curl_easy_setopt(self->easy, CURLOPT_PIPEWAIT, (long)g_str_has_prefix(request->url, "https:"));
    if (request->body.data) {
        curl_easy_setopt(self->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, request->body.data);
    } else {
        curl_easy_setopt(self->easy, CURLOPT_HTTPGET, 1L);
    }
    curl_multi_add_handle(client->multi, self->easy);
    *request = (HttpRequest){0};
}

static void run_due_timer(HttpClient *self)
{
    if (self->timer_us < 0 || self->timer_us > g_get_monotonic_time())
        return;
    int running;
    self->timer_us = -1;
    curl_multi_socket_action(self->multi, CURL_SOCKET_TIMEOUT, 0, &running);
}

/* Waits for the sockets and serves them. Returns whether the host wants its thread back. */
static bool serve_sockets(HttpClient *self, int64_t until_us)
{
    if (self->timer_us >= 0)
        until_us = MIN(until_us, self->timer_us);
    int wait_ms = (int)((MAX(until_us - g_get_monotonic_time(), 0) + 999) / 1000);

    g_array_append_vals(g_array_set_size(self->ready, 0), self->watched->data, self->watched->len);
    struct pollfd *fds = &g_array_index(self->ready, struct pollfd, 0);
    if (poll(fds, self->ready->len, wait_ms) <= 0)
        return false;
    for (guint i = 1; i < self->ready->len; i++) {
        /* An error counts as readable: libcurl then finds its cause, or an answer that came before it. */
        int ready =
            (fds[i].revents & ~POLLOUT ? CURL_CSELECT_IN : 0) | (fds[i].revents & POLLOUT ? CURL_CSELECT_OUT : 0);
        int running;
        if (ready)
            curl_multi_socket_action(self->multi, fds[i].fd, ready, &running);
    }
    return fds[0].revents != 0;
}

static bool finish_ended(HttpClient *self)
{
    bool any = false;
    int left;
    for (CURLMsg *message; (message = curl_multi_info_read(self->multi, &left)); any = true) {
        void *ended = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &ended);
        transfer_finish(ended, message->data.result);
    }
    return any;
}

void client_poll(HttpClient *client, int timeout_ms)
{
    int64_t until_us = g_get_monotonic_time() + (int64_t)timeout_ms * 1000;
    bool stop = false;
    do {
        run_due_timer(client);
        stop = finish_ended(client);
        stop |= serve_sockets(client, stop ? 0 : until_us);
        stop |= finish_ended(client);
    } while (!stop && g_get_monotonic_time() < until_us);
}

char *client_try_connecting(HttpClient *client, const char *url)
{
    Transfer *attempt = transfer_new(client);
    curl_easy_setopt(attempt->easy, CURLOPT_URL, url);
    curl_easy_setopt(attempt->easy, CURLOPT_CONNECT_ONLY, 1L);
    CURLcode code = curl_easy_perform(attempt->easy);
    char *cause = code == CURLE_OK ? NULL : g_strdup(transfer_cause(attempt, code));
    transfer_free(attempt);
    return cause;
}

HttpClient *client_new(const outboxd_host *host)
{
    /* Never undone: a resolver thread may outlive the client. */
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK) {
        host->fail(host, NULL, "cannot start libcurl: %s", curl_easy_strerror(code));
        return NULL;
    }
    HttpClient *self = g_new0(HttpClient, 1);
    self->host = host;
    self->watched = g_array_new(FALSE, FALSE, sizeof(struct pollfd));
    self->ready = g_array_new(FALSE, FALSE, sizeof(struct pollfd));
    g_array_append_vals(self->watched, &(struct pollfd){.fd = host->wake_fd, .events = POLLIN}, 1);
    self->timer_us = -1;
    self->response_limit = (size_t)host->number(host, "response_limit");
    self->transfers = g_ptr_array_new_with_free_func(transfer_free);
    self->idle = g_ptr_array_new();
    self->multi = curl_multi_init();
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
    /* By default the cache shrinks between bursts. There is room for the lookup's and the login's hosts. */
    curl_multi_setopt(self->multi, CURLMOPT_MAXCONNECTS, 2L * host->max_in_flight + 1);
    return self;
}

void client_free(HttpClient *client)
{
    g_ptr_array_unref(client->idle);
    g_ptr_array_unref(client->transfers);
    curl_multi_cleanup(client->multi);
    g_array_unref(client->watched);
    g_array_unref(client->ready);
    g_free(client);
}
