#include "endpoint.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 8 * 1024 * 1024,
    EXPECTED_FOR_US = 10 * G_USEC_PER_SEC,
};

typedef struct Port {
    ServerSettings settings; /* Its strings are in `strings`. */
    GStringChunk *strings;
    Server *server;        /* NULL until an endpoint listens. */
    GHashTable *endpoints; /* By path. */
} Port;

/* Its inbox holds one reference, and each request routed to it another. */
struct Endpoint {
    const outboxd_host *host; /* Valid only until it is closed. */
    Port *port;
    char *path;
    size_t max_body_bytes;
    Verifier *verifier;
    int queued_fd;
    bool listening;
    GPtrArray *taken; /* The requests between endpoint_take and endpoint_answer. */
    GArray *messages;

    /* Under `lock`. */
    unsigned references;
    bool closed;
    bool unannounced; /* Requests were queued since queued_fd was last written. */
    GQueue queued;
    uint64_t refusals;
    const char *refusal;
};

/* A request's own data. */
typedef struct Delivery {
    Endpoint *endpoint;
    GString *id;
    GString *key;
    GString *short_id; /* May be NULL. */
} Delivery;

/* Guards `ports` and their servers. It is held while a server starts or stops, so a port's thread never takes it. */
static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *ports;

/* Guards what the ports' threads share with the inboxes'. It is held only briefly. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *expected; /* Address and path -> until when. */

static const ServerAnswer no_answer_yet = {0};
static const ServerAnswer unavailable = {503, "not stored; send it again later"};

static void endpoint_unref(Endpoint *self)
{
    pthread_mutex_lock(&lock);
    bool last = --self->references == 0;
    pthread_mutex_unlock(&lock);
    if (!last)
        return;
    verifier_free(self->verifier);
    if (self->queued_fd >= 0)
        close(self->queued_fd);
    g_ptr_array_unref(self->taken);
    g_array_unref(self->messages);
    g_free(self->path);
    g_free(self);
}

static void expect(const char *address, const char *path)
{
    int64_t until = g_get_monotonic_time() + EXPECTED_FOR_US;
    pthread_mutex_lock(&lock);
    if (expected == NULL)
        expected = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_insert(expected, g_strconcat(address, " ", path, NULL), g_memdup2(&until, sizeof until));
    pthread_mutex_unlock(&lock);
}

/* ---- The port's thread ---- */

static ServerAnswer refuse(Endpoint *self, ServerAnswer answer)
{
    pthread_mutex_lock(&lock);
    self->refusals++;
    self->refusal = answer.text;
    pthread_mutex_unlock(&lock);
    return answer;
}

static bool is_expected(const char *address, const char *path)
{
    g_autofree char *name = g_strconcat(address, " ", path, NULL);
    const int64_t *until = expected != NULL ? g_hash_table_lookup(expected, name) : NULL;
    return until != NULL && *until > g_get_monotonic_time();
}

static ServerAnswer route(void *context, ServerRequest *request)
{
    const Port *shared = context;
    ServerAnswer answer = no_answer_yet;
    pthread_mutex_lock(&lock);
    Endpoint *target = g_hash_table_lookup(shared->endpoints, request->path);
    if (target != NULL) {
        target->references++;
        request->max_body_bytes = target->max_body_bytes;
        request->data = g_memdup2(&(Delivery){.endpoint = target}, sizeof(Delivery));
    } else if (is_expected(shared->settings.address, request->path)) {
        answer = unavailable;
    } else {
        answer = (ServerAnswer){404, "no inbox has this path"};
    }
    pthread_mutex_unlock(&lock);
    return answer;
}

static void drop_private_headers(const Verifier *checker, GArray *headers)
{
    guint kept = 0;
    for (guint i = 0; i < headers->len; i++)
        if (verifier_keeps_header(checker, g_array_index(headers, outboxd_header, i).name))
            g_array_index(headers, outboxd_header, kept++) = g_array_index(headers, outboxd_header, i);
    g_array_set_size(headers, kept);
}

static ServerAnswer handle(G_GNUC_UNUSED void *context, ServerRequest *request)
{
    static const ServerAnswer refusals[] = {
        [VERIFIER_UNSIGNED] = {401, "the request has no signature of the kind that verify names"},
        [VERIFIER_FORGED] = {401, "the signature does not match; compare the secrets on both sides"},
        [VERIFIER_STALE] = {401, "the signature's timestamp is outside the tolerance; compare the clocks"},
        [VERIFIER_NO_ID] = {400, "the request has no message id"},
    };
    Delivery *incoming = request->data;
    Endpoint *self = incoming->endpoint;
    if (request->too_large)
        return refuse(self, (ServerAnswer){413, "the body is larger than max_body_size"});
    if (request->no_room)
        return refuse(self, (ServerAnswer){503, "too many large bodies are arriving at once; send it again later"});

    const PatternValues values = {
        .headers = (const void *)request->headers->data,
        .header_count = request->headers->len,
        .body = {request->body->str, request->body->len},
    };
    VerifierResult result =
        verifier_check(self->verifier, values, g_get_real_time() / G_USEC_PER_SEC, &incoming->id, &incoming->key);
    if (result != VERIFIER_ACCEPTED)
        return refuse(self, refusals[result]);
    incoming->short_id = verifier_short_id(self->verifier, values.body);
    drop_private_headers(self->verifier, request->headers);

    pthread_mutex_lock(&lock);
    bool open = !self->closed;
    if (open) {
        g_queue_push_tail(&self->queued, request);
        self->unannounced = true;
    }
    pthread_mutex_unlock(&lock);
    return open ? no_answer_yet : unavailable;
}

static void finish(G_GNUC_UNUSED void *context, ServerRequest *request)
{
    g_autofree Delivery *incoming = request->data;
    if (incoming == NULL)
        return;
    if (request->too_slow)
        refuse(incoming->endpoint, (ServerAnswer){.text = "the body did not arrive within idle_timeout"});
    G_GNUC_UNUSED g_autoptr(GString) id = incoming->id;
    G_GNUC_UNUSED g_autoptr(GString) key = incoming->key;
    G_GNUC_UNUSED g_autoptr(GString) short_id = incoming->short_id;
    endpoint_unref(incoming->endpoint);
}

/* Waking an inbox only now, and not for each request, makes its commits fewer and larger. */
static void announce(void *context)
{
    const Port *shared = context;
    pthread_mutex_lock(&lock);
    GHashTableIter each;
    g_hash_table_iter_init(&each, shared->endpoints);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        Endpoint *target = value;
        if (target->unannounced)
            eventfd_write(target->queued_fd, 1);
        target->unannounced = false;
    }
    pthread_mutex_unlock(&lock);
}

static void log_renewal(void *context, const char *problem)
{
    const Port *shared = context;
    pthread_mutex_lock(&lock);
    GHashTableIter each;
    g_hash_table_iter_init(&each, shared->endpoints);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        const outboxd_host *host = ((const Endpoint *)value)->host;
        if (problem != NULL)
            host->log(host, OUTBOXD_LOG_WARNING, "the old certificate stays in use: %s", problem);
        else
            host->log(host, OUTBOXD_LOG_INFO, "the renewed certificate is in use");
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Ports, under ports_lock ---- */

static const char *keep(Port *shared, const char *text)
{
    return text != NULL ? g_string_chunk_insert(shared->strings, text) : NULL;
}

static Port *port_for(const ServerSettings *settings)
{
    for (GSList *link = ports; link != NULL; link = link->next)
        if (strcmp(((Port *)link->data)->settings.address, settings->address) == 0)
            return link->data;
    Port *added = g_new0(Port, 1);
    added->strings = g_string_chunk_new(256);
    added->settings = *settings;
    added->settings.address = keep(added, settings->address);
    added->settings.tls_certificate = keep(added, settings->tls_certificate);
    added->settings.tls_key = keep(added, settings->tls_key);
    added->endpoints = g_hash_table_new(g_str_hash, g_str_equal);
    ports = g_slist_prepend(ports, added);
    return added;
}

static void port_free(Port *shared)
{
    if (shared->server != NULL)
        server_stop(shared->server);
    ports = g_slist_remove(ports, shared);
    g_hash_table_unref(shared->endpoints);
    g_string_chunk_free(shared->strings);
    g_free(shared);
}

static char *port_join(Endpoint *self, const ServerSettings *settings)
{
    self->port = port_for(settings);
    const ServerSettings *agreed = &self->port->settings;
    if (g_strcmp0(agreed->tls_certificate, settings->tls_certificate) != 0 ||
        g_strcmp0(agreed->tls_key, settings->tls_key) != 0 || agreed->max_connections != settings->max_connections ||
        agreed->idle_timeout_ms != settings->idle_timeout_ms)
        return g_strdup_printf("the inboxes on %s must have the same tls_certificate, tls_key, max_connections and "
                               "idle_timeout",
                               settings->address);
    pthread_mutex_lock(&lock);
    bool vacant = !g_hash_table_contains(self->port->endpoints, self->path);
    if (vacant)
        g_hash_table_insert(self->port->endpoints, self->path, self);
    pthread_mutex_unlock(&lock);
    return vacant ? NULL
                  : g_strdup_printf("another inbox on %s has the same path; give each its own", settings->address);
}

/* ---- The inbox's thread ---- */

void endpoint_expect(const EndpointSettings *settings)
{
    expect(settings->server.address, settings->path);
}

Endpoint *endpoint_open(const EndpointSettings *settings, Verifier *checker, char **problem)
{
    Endpoint *self = g_new0(Endpoint, 1);
    self->references = 1;
    self->host = settings->host;
    self->path = g_strdup(settings->path);
    self->max_body_bytes = settings->max_body_bytes > 0 ? settings->max_body_bytes : verifier_max_body_bytes(checker);
    self->verifier = checker;
    self->taken = g_ptr_array_new();
    self->messages = g_array_new(FALSE, FALSE, sizeof(outboxd_message));
    self->queued_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    pthread_mutex_lock(&ports_lock);
    *problem = self->queued_fd < 0 ? g_strdup("no file descriptor is free; raise the limit on open files")
                                   : port_join(self, &settings->server);
    pthread_mutex_unlock(&ports_lock);
    if (*problem == NULL)
        return self;
    endpoint_expect(settings);
    endpoint_unref(self);
    return NULL;
}

char *endpoint_listen(Endpoint *self)
{
    static const ServerCallbacks callbacks = {
        .route = route, .handle = handle, .finish = finish, .rest = announce, .renewal = log_renewal};
    if (self->listening)
        return NULL;
    char *problem = NULL;
    pthread_mutex_lock(&ports_lock);
    if (self->port->server == NULL)
        self->port->server = server_start(&self->port->settings, &callbacks, self->port, &problem);
    self->listening = self->port->server != NULL;
    pthread_mutex_unlock(&ports_lock);
    return problem;
}

static void take_queued(Endpoint *self, size_t limit_bytes)
{
    pthread_mutex_lock(&lock);
    for (size_t bytes = 0; bytes < limit_bytes && self->queued.length > 0;) {
        ServerRequest *request = g_queue_pop_head(&self->queued);
        g_ptr_array_add(self->taken, request);
        bytes += request->body->len;
    }
    pthread_mutex_unlock(&lock);
}

static outboxd_bytes bytes_of(const GString *text)
{
    return text != NULL ? (outboxd_bytes){text->str, text->len} : (outboxd_bytes){0};
}

const GArray *endpoint_take(Endpoint *self, int wake_fd, int timeout_ms)
{
    take_queued(self, BATCH_BYTES);
    if (self->taken->len == 0) {
        struct pollfd fds[] = {{.fd = self->queued_fd, .events = POLLIN}, {.fd = wake_fd, .events = POLLIN}};
        eventfd_t ignored;
        poll(fds, G_N_ELEMENTS(fds), timeout_ms);
        eventfd_read(self->queued_fd, &ignored);
        take_queued(self, BATCH_BYTES);
    }
    for (guint i = 0; i < self->taken->len; i++) {
        const ServerRequest *request = self->taken->pdata[i];
        const Delivery *incoming = request->data;
        const outboxd_message message = {
            .id = bytes_of(incoming->id),
            .key = bytes_of(incoming->key),
            .payload = bytes_of(request->body),
            .headers = (const void *)request->headers->data,
            .header_count = request->headers->len,
        };
        g_array_append_val(self->messages, message);
    }
    return self->messages;
}

static void on_recalled(void *context, size_t index, outboxd_bytes payload, int64_t received_at_us)
{
    const Endpoint *self = context;
    const Delivery *incoming = ((const ServerRequest *)self->taken->pdata[index])->data;
    outboxd_message *message = &g_array_index(self->messages, outboxd_message, index);
    bool is_copy =
        verifier_is_copy(self->verifier, incoming->id, message->payload, payload, received_at_us / G_USEC_PER_SEC);
    message->id = bytes_of(is_copy ? incoming->short_id : incoming->id);
}

bool endpoint_choose_ids(Endpoint *self)
{
    g_autoptr(GArray) short_ids = g_array_new(FALSE, FALSE, sizeof(outboxd_bytes));
    for (guint i = 0; i < self->taken->len; i++) {
        const Delivery *incoming = ((const ServerRequest *)self->taken->pdata[i])->data;
        /* Of one inbox's requests, either all have a short id or none has. */
        if (incoming->short_id == NULL)
            return true;
        outboxd_bytes short_id = bytes_of(incoming->short_id);
        g_array_append_val(short_ids, short_id);
        if (verifier_prefers_short_id(self->verifier, incoming->id, incoming->short_id))
            g_array_index(self->messages, outboxd_message, i).id = short_id;
    }
    return self->host->recall(self->host, (const void *)short_ids->data, short_ids->len, on_recalled, self);
}

void endpoint_answer(Endpoint *self, bool stored)
{
    /* What has queued up behind a failed commit would only wait as long again. */
    if (!stored)
        take_queued(self, SIZE_MAX);
    if (self->taken->len > 0)
        server_resume(self->port->server, self->taken,
                      stored ? (ServerAnswer){200, verifier_reply(self->verifier)} : unavailable);
    g_ptr_array_set_size(self->taken, 0);
    g_array_set_size(self->messages, 0);
}

uint64_t endpoint_refusals(Endpoint *self, const char **reason)
{
    pthread_mutex_lock(&lock);
    uint64_t count = self->refusals;
    self->refusals = 0;
    *reason = self->refusal;
    pthread_mutex_unlock(&lock);
    return count;
}

void endpoint_close(Endpoint *self)
{
    expect(self->port->settings.address, self->path); /* It may be back after a reload. */
    pthread_mutex_lock(&ports_lock);
    pthread_mutex_lock(&lock);
    self->closed = true;
    g_hash_table_remove(self->port->endpoints, self->path);
    pthread_mutex_unlock(&lock);
    endpoint_answer(self, false);
    if (g_hash_table_size(self->port->endpoints) == 0)
        port_free(self->port);
    pthread_mutex_unlock(&ports_lock);
    endpoint_unref(self);
}
