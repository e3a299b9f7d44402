#include "client.h"

#include "stream.h"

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
    /* A server that refuses a request's stream more often than this is unavailable. */
    MOST_RESTARTS = 3,
    TRACE_LINE_BYTES = 80,
    /* A body up to this size leaves at once, without waiting for HTTP/2's flow control. */
    SMALL_BODY_BYTES = 32 * 1024,
};

/* An easy handle. It serves one request after another, because setting one up costs more than a request. */
typedef struct Transfer {
    HttpClient *client;
    CURL *easy;
    HttpRequest request;
    HttpCallback callback;
    void *data;
    int64_t sent_at_us;
    bool sent;
    HttpStream stream;
    unsigned restarts;
    bool has_head; /* The answer's headers have all come. */
    bool truncated;
    GString *response;
    char error[CURL_ERROR_SIZE];
} Transfer;

struct HttpClient {
    const outboxd_host *host;
    CURLM *multi;
    /* struct pollfd: the host's wake_fd, then libcurl's sockets. epoll would cost two more calls for each request. */
    GArray *watched;
    GArray *sockets;  /* int: all that libcurl has open, watched or not. */
    GArray *ready;    /* A copy for serving them, which changes the original. */
    int64_t timer_us; /* When libcurl wants to be called; negative for never. */
    size_t response_limit;
    bool offers_http2;
    bool avoids_early_answers; /* See should_avoid_early_answers. */
    GPtrArray *transfers;      /* Owns them all. */
    GPtrArray *streams;        /* Theirs. */
    GPtrArray *idle;
};

static size_t on_header(char *data, size_t size, size_t count, void *user)
{
    Transfer *self = user;
    if (*data == '\r' || *data == '\n')
        self->has_head = true;
    else if (size * count > strlen("HTTP/") && memcmp(data, "HTTP/", strlen("HTTP/")) == 0)
        self->has_head = false; /* The head before was an interim answer's, or a proxy's. */
    return size * count;
}

static size_t on_body(char *data, size_t size, size_t count, void *user)
{
    Transfer *self = user;
    size_t taken = MIN(size * count, self->client->response_limit - self->response->len);
    g_string_append_len(self->response, data, (gssize)taken);
    self->truncated = taken < size * count;
    return taken;
}

/* When a reused connection dies before it answers, libcurl quietly sends the request again. This stops that. */
static int on_request(void *user, char *server_ip, char *local_ip G_GNUC_UNUSED, int server_port, int local_port)
{
    Transfer *self = user;
    if (self->sent && !self->stream.refused && !self->request.repeatable)
        return CURL_PREREQFUNC_ABORT;
    self->sent = true;
    self->sent_at_us = g_get_monotonic_time();
    self->has_head = false;
    self->stream = (HttpStream){.connection = {.server_port = server_port, .local_port = local_port}};
    g_strlcpy(self->stream.connection.server_ip, server_ip, sizeof self->stream.connection.server_ip);
    return CURL_PREREQFUNC_OK;
}

/* The trace holds secrets, so none of it is logged. */
static int on_trace(CURL *easy G_GNUC_UNUSED, curl_infotype type, char *data, size_t size, void *user)
{
    Transfer *self = user;
    if (type != CURLINFO_TEXT || !self->sent)
        return 0;
    char line[TRACE_LINE_BYTES] = {0};
    memcpy(line, data, MIN(size, sizeof line - 1));
    stream_read_trace(&self->stream, line, self->client->streams, self->client->sockets, self->error);
    return 0;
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

static int on_socket_opened(void *user, curl_socket_t fd, curlsocktype purpose G_GNUC_UNUSED)
{
    HttpClient *self = user;
    const outboxd_host *host = self->host;
    g_array_append_val(self->sockets, fd);
    /* The kernel goes on sending a request that was given up, so it could arrive after a lookup has said "absent".
     * This limits that to `timeout` where nobody resets the socket: after a crash, or on a shared HTTP/2 connection. */
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){(int)MIN(host->timeout_ms, INT_MAX)}, sizeof(int));
    return CURL_SOCKOPT_OK;
}

/* Resets the connection if the server has not yet taken all that was written. */
static int close_socket(void *user, curl_socket_t fd)
{
    GArray *sockets = ((HttpClient *)user)->sockets;
    for (guint i = 0; i < sockets->len; i++) {
        if (g_array_index(sockets, int, i) == fd)
            g_array_remove_index_fast(sockets, i);
    }
    int undelivered_bytes = 0;
    if (ioctl(fd, SIOCOUTQ, &undelivered_bytes) == 0 && undelivered_bytes > 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return close(fd);
}

static void set_connection_options(CURL *easy, HttpClient *client)
{
    const outboxd_host *host = client->host;
    const char *proxy = host->option(host, "proxy");
    const char *ca_file = host->option(host, "ca_file");
    /* Empty, not NULL, so that the environment's proxy variables do not apply. */
    curl_easy_setopt(easy, CURLOPT_PROXY, proxy ? proxy : "");
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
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
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_socket_opened);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, client);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, client);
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
    set_connection_options(self->easy, client);
    curl_easy_setopt(self->easy, CURLOPT_USERAGENT, "outboxd");
    curl_easy_setopt(self->easy, CURLOPT_PRIVATE, self);
    curl_easy_setopt(self->easy, CURLOPT_ERRORBUFFER, self->error);
    /* This also makes libcurl decompress an answer that comes compressed all the same, so that rules can read it. */
    curl_easy_setopt(self->easy, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(self->easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(self->easy, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(self->easy, CURLOPT_DEBUGFUNCTION, on_trace);
    curl_easy_setopt(self->easy, CURLOPT_DEBUGDATA, self);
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
    if (self->stream.refused)
        return "the server keeps refusing HTTP/2 streams; lower max_in_flight, or set http2 = false";
    if (code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_OK)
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
    long tunnel_status = 0;
    curl_easy_getinfo(self->easy, CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    answer->proxy_refused_login = tunnel_status == 407;
    answer->cause = transfer_cause(self, code);
    answer->sent = self->sent && !self->stream.refused && !certificate_was_refused(self);
    if (!answer->sent || code == CURLE_COULDNT_CONNECT)
        answer->failure = HTTP_UNREACHABLE;
    else
        answer->failure = code == CURLE_OPERATION_TIMEDOUT ? HTTP_TIMED_OUT : HTTP_CUT_OFF;
}

static bool starts_with_any_case(const char *text, const char *prefix)
{
    return g_ascii_strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* The type alone does not tell: PHP and Express call any answer text/html, and a gateway may call its page anything. */
static bool is_page(const Transfer *self, BodyExtent extent)
{
    const char *type = NULL;
    curl_easy_getinfo(self->easy, CURLINFO_CONTENT_TYPE, &type);
    const char *text = self->response->str;
    text += strspn(text, "\xEF\xBB\xBF \t\r\n"); /* A byte order mark, and white space. */
    if (type && starts_with_any_case(type, "text/html") && (*text == '<' || (!*text && extent != BODY_WHOLE)))
        return true;
    return starts_with_any_case(text, "<!doctype html") || starts_with_any_case(text, "<html");
}

static void describe_response(const Transfer *self, CURLcode code, HttpAnswer *answer)
{
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &answer->status);
    curl_easy_getinfo(self->easy, CURLINFO_RETRY_AFTER, &retry_after_s);
    answer->sent = true;
    answer->body.bytes = (outboxd_bytes){self->response->str, self->response->len};
    if (self->truncated) {
        answer->body.extent = BODY_OVER_LIMIT;
    } else if (code != CURLE_OK) {
        answer->body.extent = BODY_BROKEN_OFF;
        answer->cause = curl_easy_strerror(code);
    }
    answer->is_page = is_page(self, answer->body.extent);
    answer->proxy_refused_login = answer->status == 407;
    answer->retry_after_ms = CLAMP(retry_after_s, 0, RETRY_AFTER_MAX_S) * 1000;
}

/* A final status with all its headers is an answer, whatever becomes of the body. */
static bool is_answered(const Transfer *self, CURLcode code)
{
    long status = 0;
    curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &status);
    if (!self->sent || !self->has_head || status < 200)
        return false;
    if (code == CURLE_OK || self->truncated || status >= 300)
        return true;
    /* A server that said yes early, and then did not take the whole request, does not have the event. */
    curl_off_t uploaded_bytes = 0;
    curl_easy_getinfo(self->easy, CURLINFO_SIZE_UPLOAD_T, &uploaded_bytes);
    return (size_t)uploaded_bytes >= self->request.body.size;
}

/* That is how libcurl 7 ends a request whose early answer it has dropped. */
static void notice_dropped_answer(const Transfer *self, CURLcode code)
{
    HttpClient *client = self->client;
    if (code != CURLE_HTTP2_STREAM || *self->error || !client->avoids_early_answers || !client->offers_http2)
        return;
    client->offers_http2 = false;
    client->host->log(client->host, OUTBOXD_LOG_INFO,
                      "the server answers before it has read a request, which this libcurl cannot follow over HTTP/2; "
                      "going on with HTTP/1.1");
}

static void transfer_begin(Transfer *self)
{
    self->sent = self->has_head = self->truncated = false;
    self->stream = (HttpStream){0};
    g_string_truncate(self->response, 0);
    curl_multi_add_handle(self->client->multi, self->easy);
}

static void transfer_finish(Transfer *self, CURLcode code)
{
    bool answered = is_answered(self, code);
    if (!answered && self->stream.refused && code != CURLE_OPERATION_TIMEDOUT && self->restarts++ < MOST_RESTARTS) {
        curl_multi_remove_handle(self->client->multi, self->easy);
        transfer_begin(self);
        return;
    }
    notice_dropped_answer(self, code);
    HttpAnswer answer = {.elapsed_ms = self->sent ? (g_get_monotonic_time() - self->sent_at_us) / 1000 : 0};
    if (answered)
        describe_response(self, code, &answer);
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
        g_ptr_array_add(client->streams, &added->stream);
        g_ptr_array_add(client->idle, added);
    }
    Transfer *self = g_ptr_array_steal_index_fast(client->idle, client->idle->len - 1);
    self->request = *request;
    self->callback = callback;
    self->data = data;
    self->restarts = 0;
    bool offers_http2 = client->offers_http2 && g_str_has_prefix(request->url, "https:") &&
                        !(client->avoids_early_answers && request->body.size > SMALL_BODY_BYTES);

    curl_easy_setopt(self->easy, CURLOPT_URL, request->url);
    curl_easy_setopt(self->easy, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(self->easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(self->easy, CURLOPT_HTTP_VERSION,
                     (long)(offers_http2 ? CURL_HTTP_VERSION_2TLS : CURL_HTTP_VERSION_1_1));
    /* Wait to learn whether the first connection can carry them all. */
    curl_easy_setopt(self->easy, CURLOPT_PIPEWAIT, (long)offers_http2);
    curl_easy_setopt(self->easy, CURLOPT_VERBOSE, (long)offers_http2);
    if (request->body.data) {
        curl_easy_setopt(self->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, request->body.data);
    } else {
        curl_easy_setopt(self->easy, CURLOPT_HTTPGET, 1L);
    }
    transfer_begin(self);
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

/* A server may answer before it has read the whole request, as nginx does with a 401 or a maintenance page. Over
 * HTTP/2, libcurl 7 (Debian 12's) drops such an answer. So there large bodies go over HTTP/1.1, and all do once it has
 * happened. An ini file that names `http2` gets what it asks for, since some servers speak nothing else. */
static bool should_avoid_early_answers(const outboxd_host *host)
{
    const outboxd_setting *setting;
    for (size_t index = 0; (setting = host->setting(host, index)); index++) {
        if (strcmp(setting->name, "http2") == 0)
            return false;
    }
    return curl_version_info(CURLVERSION_NOW)->version_num < CURL_VERSION_BITS(8, 1, 0);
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
    self->sockets = g_array_new(FALSE, FALSE, sizeof(int));
    self->ready = g_array_new(FALSE, FALSE, sizeof(struct pollfd));
    g_array_append_vals(self->watched, &(struct pollfd){.fd = host->wake_fd, .events = POLLIN}, 1);
    self->timer_us = -1;
    self->response_limit = (size_t)host->number(host, "response_limit");
    self->offers_http2 = host->number(host, "http2");
    self->avoids_early_answers = should_avoid_early_answers(host);
    self->transfers = g_ptr_array_new_with_free_func(transfer_free);
    self->streams = g_ptr_array_new();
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
    g_ptr_array_set_size(client->streams, 0); /* Closing a connection is traced too. */
    g_ptr_array_unref(client->transfers);
    curl_multi_cleanup(client->multi);
    g_ptr_array_unref(client->streams);
    g_array_unref(client->watched);
    g_array_unref(client->sockets);
    g_array_unref(client->ready);
    g_free(client);
}
