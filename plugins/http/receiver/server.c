#include "server.h"

#include "certificate.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/abstract.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SWEEP_INTERVAL_MS = 200,
    LAST_ANSWERS_MS = 1000,
    HEADER_MEMORY_BYTES = 32 * 1024,
    MOST_LINGERING = 64,
    /* Anyone can send a body, and it is held before it can be verified. So what goes past the first figure is shared.
     */
    OWN_BODY_BYTES = 1024 * 1024,
    SHARED_BODY_BYTES = 256 * 1024 * 1024,
};

struct Server {
    const ServerCallbacks *callbacks;
    void *context;
    int64_t idle_timeout_ms;
    Certificate *certificate; /* For new connections; NULL without TLS. */
    struct MHD_Daemon *daemon;
    pthread_t thread;
    int wake_fd;
    GQueue connections;
    struct {
        int fd;
        int64_t deadline_ms;
    } lingering[MOST_LINGERING];
    size_t lingering_count;
    unsigned deferred;   /* Requests that were suspended and are not finished. */
    size_t shared_bytes; /* Of SHARED_BODY_BYTES, those in use. */

    pthread_mutex_t lock; /* Guards the rest. */
    GPtrArray *answered;
    bool stopping;
};

typedef struct Connection {
    GList link;
    int fd;
    Certificate *certificate;
    int64_t deadline_ms; /* INT64_MAX while the wait is ours and not the client's. */
    bool overdue;
    bool answered_early; /* The client may still be sending. */
} Connection;

typedef struct Exchange {
    ServerRequest request; /* First, so that either pointer gives the other. */
    struct MHD_Connection *handle;
    Connection *connection;
    GStringChunk *header_names;
    ServerAnswer answer;
    bool deferred;
} Exchange;

static int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

/* ---- Connections ---- */

/* Closing a socket while the client is sending resets it, and most clients then never see their answer. So the socket
 * stays open until the client closes it, and what arrives is dropped. */
static void linger(Server *self, const Connection *closed)
{
    int fd = self->lingering_count < MOST_LINGERING ? fcntl(closed->fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (fd < 0)
        return;
    self->lingering[self->lingering_count].fd = fd;
    self->lingering[self->lingering_count++].deadline_ms = closed->deadline_ms;
}

static void drain_lingering(Server *self, int64_t now)
{
    for (size_t i = self->lingering_count; i-- > 0;) {
        char dropped[16 * 1024];
        ssize_t size = recv(self->lingering[i].fd, dropped, sizeof dropped, MSG_DONTWAIT);
        if (now < self->lingering[i].deadline_ms && (size > 0 || (size < 0 && errno == EAGAIN)))
            continue;
        close(self->lingering[i].fd);
        self->lingering[i] = self->lingering[--self->lingering_count];
    }
}

/* Reading two small files costs little beside the handshake that follows. */
static void renew_certificate(Server *self)
{
    g_autofree char *problem = NULL;
    Certificate *renewed = certificate_reload(self->certificate, &problem);
    if (renewed != NULL) {
        certificate_unref(self->certificate);
        self->certificate = renewed;
    }
    if (renewed != NULL || problem != NULL)
        self->callbacks->renewal(self->context, problem);
}

/* libmicrohttpd will not start without a certificate or this callback, and cannot replace a certificate. So each
 * session gets its own in on_connection, and this is not reached. */
static int no_certificate(G_GNUC_UNUSED gnutls_session_t session, G_GNUC_UNUSED const gnutls_datum_t *issuers,
                          G_GNUC_UNUSED int issuer_count, G_GNUC_UNUSED const gnutls_pk_algorithm_t *algorithms,
                          G_GNUC_UNUSED int algorithm_count, G_GNUC_UNUSED gnutls_pcert_st **chain,
                          G_GNUC_UNUSED unsigned *chain_length, G_GNUC_UNUSED gnutls_privkey_t *key)
{
    return -1;
}

static void on_connection(void *data, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    Server *self = data;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        Connection *opened = g_new0(Connection, 1);
        opened->link.data = opened;
        opened->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        opened->deadline_ms = now_ms() + self->idle_timeout_ms;
        if (self->certificate != NULL) {
            renew_certificate(self);
            opened->certificate = certificate_attach(
                self->certificate, MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
        }
        g_queue_push_tail_link(&self->connections, &opened->link);
        *slot = opened;
    } else {
        Connection *closed = *slot;
        if (closed->answered_early)
            linger(self, closed);
        g_queue_unlink(&self->connections, &closed->link);
        g_clear_pointer(&closed->certificate, certificate_unref);
        g_free(closed);
    }
}

/* libmicrohttpd's own timeout starts again with every byte, which lets a slow client stay for ever. */
static void drop_overdue(Server *self, int64_t now)
{
    for (GList *link = self->connections.head; link != NULL; link = link->next) {
        Connection *each = link->data;
        if (each->deadline_ms <= now) {
            each->overdue = true;
            shutdown(each->fd, SHUT_RDWR);
        }
    }
}

/* ---- Requests ---- */

static enum MHD_Result add_header(void *data, G_GNUC_UNUSED enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    Exchange *current = data;
    char *lower = g_string_chunk_insert(current->header_names, name);
    for (char *c = lower; *c != '\0'; c++)
        *c = g_ascii_tolower(*c);
    outboxd_header header = {lower, value != NULL ? value : ""};
    g_array_append_val(current->request.headers, header);
    return MHD_YES;
}

static Exchange *begin(Server *self, struct MHD_Connection *handle, const char *path, const char *method)
{
    Exchange *current = g_new0(Exchange, 1);
    current->handle = handle;
    current->connection = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    current->connection->deadline_ms = now_ms() + self->idle_timeout_ms;
    current->header_names = g_string_chunk_new(256);

    ServerRequest *request = &current->request;
    request->path = path;
    request->headers = g_array_sized_new(FALSE, FALSE, sizeof(outboxd_header), 16);
    request->body = g_string_new(NULL);
    MHD_get_connection_values(handle, MHD_HEADER_KIND, add_header, current);
    current->answer = self->callbacks->route(self->context, request);
    if (current->answer.status != 0)
        return current;

    const char *length = MHD_lookup_connection_value(handle, MHD_HEADER_KIND, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (strcmp(method, MHD_HTTP_METHOD_POST) != 0)
        current->answer = (ServerAnswer){MHD_HTTP_METHOD_NOT_ALLOWED, "use POST"};
    else if (length != NULL && g_ascii_strtoull(length, NULL, 10) > request->max_body_bytes)
        request->too_large = true;
    return current;
}

static size_t shared_part(size_t body_bytes)
{
    return body_bytes > OWN_BODY_BYTES ? body_bytes - OWN_BODY_BYTES : 0;
}

static void drop_body(Server *self, ServerRequest *request)
{
    self->shared_bytes -= shared_part(request->body->len);
    g_string_free(g_steal_pointer(&request->body), TRUE);
}

/* libmicrohttpd cannot answer in the middle of a body, so the rest of a chunked one is read and dropped. */
static void add_to_body(Server *self, ServerRequest *request, const char *chunk, size_t size)
{
    if (request->too_large || request->no_room)
        return;
    size_t more_shared = shared_part(request->body->len + size) - shared_part(request->body->len);
    request->too_large = size > request->max_body_bytes - request->body->len;
    request->no_room = more_shared > SHARED_BODY_BYTES - self->shared_bytes;
    if (request->too_large || request->no_room) {
        drop_body(self, request);
        return;
    }
    self->shared_bytes += more_shared;
    g_string_append_len(request->body, chunk, (gssize)size);
}

static enum MHD_Result send_answer(const Server *self, Exchange *current)
{
    ServerAnswer answer = current->answer;
    current->connection->deadline_ms = now_ms() + self->idle_timeout_ms;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(answer.text), (void *)answer.text, MHD_RESPMEM_MUST_COPY);
    if (response == NULL)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/plain");
    if (answer.status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, MHD_HTTP_METHOD_POST);
    enum MHD_Result queued = MHD_queue_response(current->handle, answer.status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Called for the headers, for each chunk of the body, for its end, and once more after a resume. */
static enum MHD_Result on_request(void *data, struct MHD_Connection *handle, const char *path, const char *method,
                                  G_GNUC_UNUSED const char *version, const char *chunk, size_t *chunk_size, void **slot)
{
    Server *self = data;
    Exchange *current = *slot;
    if (current == NULL) {
        *slot = current = begin(self, handle, path, method);
        if (current->answer.status == 0 && !current->request.too_large)
            return MHD_YES;
        current->connection->answered_early = true;
    } else if (*chunk_size > 0) {
        add_to_body(self, &current->request, chunk, *chunk_size);
        *chunk_size = 0;
        return MHD_YES;
    }

    if (current->answer.status == 0) {
        ServerAnswer answer = self->callbacks->handle(self->context, &current->request);
        if (answer.status == 0) { /* Until it is resumed, current->answer is another thread's to write. */
            current->deferred = true;
            current->connection->deadline_ms = INT64_MAX;
            self->deferred++;
            MHD_suspend_connection(handle);
            return MHD_YES;
        }
        current->answer = answer;
    }
    return send_answer(self, current);
}

static void on_finished(void *data, G_GNUC_UNUSED struct MHD_Connection *handle, void **slot,
                        G_GNUC_UNUSED enum MHD_RequestTerminationCode reason)
{
    Server *self = data;
    Exchange *current = g_steal_pointer(slot);
    if (current == NULL)
        return;
    current->request.too_slow = current->connection->overdue && current->answer.status == 0;
    self->callbacks->finish(self->context, &current->request);
    self->deferred -= current->deferred;
    g_string_chunk_free(current->header_names);
    g_array_unref(current->request.headers);
    if (current->request.body != NULL)
        drop_body(self, &current->request);
    g_free(current);
}

/* ---- The thread ---- */

void server_resume(Server *self, const GPtrArray *requests, ServerAnswer answer)
{
    pthread_mutex_lock(&self->lock);
    for (guint i = 0; i < requests->len; i++) {
        Exchange *waiting = requests->pdata[i];
        waiting->answer = answer;
        g_ptr_array_add(self->answered, waiting);
    }
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

/* Returns whether the server is stopping. */
static bool resume_answered(Server *self)
{
    pthread_mutex_lock(&self->lock);
    for (guint i = 0; i < self->answered->len; i++)
        MHD_resume_connection(((Exchange *)self->answered->pdata[i])->handle);
    g_ptr_array_set_size(self->answered, 0);
    bool stopping = self->stopping;
    pthread_mutex_unlock(&self->lock);
    return stopping;
}

static void wait_for_work(const Server *self)
{
    struct pollfd fds[2 + MOST_LINGERING] = {
        {.fd = self->wake_fd, .events = POLLIN},
        {.fd = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, .events = POLLIN},
    };
    nfds_t count = 2;
    for (size_t i = 0; i < self->lingering_count; i++)
        fds[count++] = (struct pollfd){.fd = self->lingering[i].fd, .events = POLLIN};
    MHD_UNSIGNED_LONG_LONG due_ms;
    if (MHD_get_timeout(self->daemon, &due_ms) != MHD_YES)
        due_ms = SWEEP_INTERVAL_MS;
    eventfd_t ignored;
    if (poll(fds, count, (int)MIN(due_ms, SWEEP_INTERVAL_MS)) > 0 && fds[0].revents != 0)
        eventfd_read(self->wake_fd, &ignored);
}

static void *serve(void *data)
{
    Server *self = data;
    int64_t sweep_at = 0;
    int64_t leave_at = INT64_MAX;
    for (;;) {
        bool stopping = resume_answered(self);
        MHD_run(self->daemon);
        self->callbacks->rest(self->context);
        int64_t now = now_ms();
        if (stopping)
            leave_at = MIN(leave_at, now + LAST_ANSWERS_MS);
        if (stopping && (self->deferred == 0 || now >= leave_at))
            return NULL;
        drain_lingering(self, now);
        if (now >= sweep_at) {
            drop_overdue(self, now);
            sweep_at = now + SWEEP_INTERVAL_MS;
        }
        wait_for_work(self);
    }
}

/* ---- Starting and stopping ---- */

/* Returns the host without brackets, to g_free(), or NULL if the address is malformed. */
static char *split_address(const char *address, const char **port)
{
    const char *colon = strrchr(address, ':');
    if (colon == NULL || colon == address || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, NULL, NULL))
        return NULL;
    *port = colon + 1;
    size_t size = (size_t)(colon - address);
    return address[0] == '[' && colon[-1] == ']' ? g_strndup(address + 1, size - 2) : g_strndup(address, size);
}

char *server_check(const ServerSettings *settings, const char **option)
{
    const char *port;
    g_autofree char *host = split_address(settings->address, &port);
    *option = "listen";
    if (host == NULL)
        return g_strdup("listen must be HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::]:8080");
    *option = "idle_timeout";
    if (settings->idle_timeout_ms == 0)
        return g_strdup("idle_timeout must be above 0");
    *option = settings->tls_key != NULL ? "tls_key" : "tls_certificate";
    if ((settings->tls_key == NULL) != (settings->tls_certificate == NULL))
        return g_strdup("TLS needs both tls_certificate and tls_key");
    return NULL;
}

static int open_socket(const char *address, char **problem)
{
    const char *port = NULL;
    g_autofree char *host = split_address(address, &port);
    struct addrinfo *found;
    int status = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0) {
        *problem = g_strdup_printf("cannot listen on %s: %s", address, gai_strerror(status));
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0) {
        *problem =
            g_strdup_printf("cannot listen on %s: %s; free that address or change listen", address, g_strerror(errno));
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

static bool start_daemon(Server *self, const ServerSettings *settings, char **problem)
{
    bool tls = settings->tls_key != NULL;
    if (tls && (self->certificate = certificate_load(settings->tls_certificate, settings->tls_key, problem)) == NULL)
        return false;
    int fd = open_socket(settings->address, problem);
    if (fd < 0)
        return false;

    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL}, /* libmicrohttpd owns it from here, even if it fails. */
        {MHD_OPTION_CONNECTION_LIMIT, settings->max_connections, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_MEMORY_BYTES, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, self},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_finished, self},
        {tls ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END, 0, no_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    /* With MHD_USE_ITC, version 1.0 makes a system call for each resume, to wake the thread that is resuming. */
    unsigned flags = MHD_USE_EPOLL | (MHD_ALLOW_SUSPEND_RESUME & ~MHD_USE_ITC) | (tls ? MHD_USE_TLS : 0);
    self->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, self, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (self->daemon == NULL)
        *problem = g_strdup_printf("libmicrohttpd cannot serve %s on %s", tls ? "HTTPS" : "HTTP", settings->address);
    return self->daemon != NULL;
}

static void server_free(Server *self)
{
    if (self->daemon != NULL)
        MHD_stop_daemon(self->daemon);
    drain_lingering(self, INT64_MAX);
    if (self->wake_fd >= 0)
        close(self->wake_fd);
    g_ptr_array_unref(self->answered);
    pthread_mutex_destroy(&self->lock);
    g_clear_pointer(&self->certificate, certificate_unref);
    g_free(self);
}

char *server_probe(const ServerSettings *settings)
{
    char *problem = NULL;
    Certificate *tried =
        settings->tls_key != NULL ? certificate_load(settings->tls_certificate, settings->tls_key, &problem) : NULL;
    g_clear_pointer(&tried, certificate_unref);
    return problem;
}

Server *server_start(const ServerSettings *settings, const ServerCallbacks *callbacks, void *context, char **problem)
{
    Server *self = g_new0(Server, 1);
    self->callbacks = callbacks;
    self->context = context;
    self->idle_timeout_ms = settings->idle_timeout_ms;
    self->answered = g_ptr_array_new();
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_mutex_init(&self->lock, NULL);
    if (start_daemon(self, settings, problem)) {
        if (self->wake_fd >= 0 && pthread_create(&self->thread, NULL, serve, self) == 0)
            return self;
        *problem = g_strdup("cannot start the HTTP server's thread; raise the limits on open files and threads");
    }
    server_free(self);
    return NULL;
}

void server_stop(Server *self)
{
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
    pthread_join(self->thread, NULL);
    server_free(self);
}
