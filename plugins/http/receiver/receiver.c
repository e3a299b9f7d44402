#include "receiver.h"

#include "endpoint.h"
#include "presets.h"

#include <string.h>

enum {
    LARGEST_BODY_BYTES = 256 * 1024 * 1024,
    MOST_CONNECTIONS = 65536,
};

typedef struct Receiver {
    const outboxd_host *host;
    Endpoint *endpoint;
} Receiver;

/* The words of the two encodings are in the order of SignatureEncoding. */
static const outboxd_option options[] = {
    {"listen", OUTBOXD_TEXT, OUTBOXD_REQUIRED, NULL, "HOST:PORT to listen on; inboxes may share it", NULL},
    {"path", OUTBOXD_TEXT, 0, "/", "The path that takes this inbox's POSTs", NULL},
    {"verify", OUTBOXD_CHOICE, OUTBOXD_REQUIRED, NULL, "Whose signature a request must carry", PRESET_NAMES},
    {"secret", OUTBOXD_TEXT, OUTBOXD_SECRET | OUTBOXD_REPEATABLE, NULL, "The signing secret; repeat it to rotate",
     NULL},
    {"salt", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "PayTR's merchant salt, or {salt} in signed_text", NULL},
    {"tolerance", OUTBOXD_DURATION, 0, "5min", "How far a signed timestamp may be from now", NULL},
    {"message_id", OUTBOXD_TEXT, 0, NULL, "Where the message's id is, such as {json.id}", NULL},
    {"key", OUTBOXD_TEXT, 0, NULL, "Where the message's key is, such as {json.data.object.id}", NULL},
    {"reply", OUTBOXD_TEXT, 0, NULL, "The body of the 200 answer", NULL},
    {"signature", OUTBOXD_TEXT, 0, NULL, "custom: where the signature is, such as {header.X-Signature}", NULL},
    {"signature_prefix", OUTBOXD_TEXT, 0, NULL, "custom: what stands before the signature, such as sha256=", NULL},
    {"signature_encoding", OUTBOXD_CHOICE, 0, NULL, "custom: how the signature is written (hex)", "hex base64"},
    {"signed_text", OUTBOXD_TEXT, 0, NULL, "custom: what is signed ({body})", NULL},
    {"secret_encoding", OUTBOXD_CHOICE, 0, NULL, "custom: how the secret is written (text)", "hex base64 text"},
    {"timestamp", OUTBOXD_TEXT, 0, NULL, "custom: where the signed Unix time is", NULL},
    {"timestamp_prefix", OUTBOXD_TEXT, 0, NULL, "custom: what stands before the timestamp, such as t=", NULL},
    {"max_body_size", OUTBOXD_SIZE, 0, NULL, "A larger body gets 413 (1MB; 25MB for github and shopify)", NULL},
    {"max_connections", OUTBOXD_INTEGER, 0, "256", "Further connections to the port wait", NULL},
    {"idle_timeout", OUTBOXD_DURATION, 0, "10s", "The time for a request's headers, and again for its body", NULL},
    {"tls_certificate", OUTBOXD_TEXT, 0, NULL, "A PEM file with the certificate chain, for HTTPS", NULL},
    {"tls_key", OUTBOXD_TEXT, 0, NULL, "A PEM file with the private key, for HTTPS", NULL},
    {0},
};

static EndpointSettings settings_of(const outboxd_host *host)
{
    return (EndpointSettings){
        .host = host,
        .server.address = host->option(host, "listen"),
        .server.tls_certificate = host->option(host, "tls_certificate"),
        .server.tls_key = host->option(host, "tls_key"),
        .server.max_connections = (unsigned)host->number(host, "max_connections"),
        .server.idle_timeout_ms = host->number(host, "idle_timeout"),
        .path = host->option(host, "path"),
        .max_body_bytes = (size_t)host->number(host, "max_body_size"),
    };
}

/* Takes over `problem`, and returns whether there was none. */
static bool passes(const outboxd_host *host, const char *option, char *problem)
{
    bool passed = problem == NULL;
    if (!passed)
        host->fail(host, option, "%s", problem);
    g_free(problem);
    return passed;
}

static bool within(const outboxd_host *host, const char *option, int64_t limit)
{
    int64_t value = host->number(host, option);
    if (host->option(host, option) == NULL)
        return true;
    if (value < 1 || value > limit)
        host->fail(host, option, "%s must be between 1 and %" G_GINT64_FORMAT, option, limit);
    return value >= 1 && value <= limit;
}

static bool check(const outboxd_host *host)
{
    EndpointSettings settings = settings_of(host);
    if (settings.path[0] != '/' || strpbrk(settings.path, "?#%") != NULL) {
        host->fail(host, "path", "path must start with /, and have no query and no percent escapes");
        return false;
    }
    if (!within(host, "max_body_size", LARGEST_BODY_BYTES) || !within(host, "max_connections", MOST_CONNECTIONS))
        return false;
    const char *option;
    char *problem = server_check(&settings.server, &option);
    if (!passes(host, option, problem))
        return false;
    Verifier *checker = verifier_new(host);
    if (checker == NULL)
        return false;
    verifier_free(checker);
    endpoint_expect(&settings);
    return true;
}

/* It listens only in `receive`, so that `outboxd check` works beside a running daemon. */
static void *open_receiver(const outboxd_host *host)
{
    Verifier *checker = verifier_new(host);
    if (checker == NULL)
        return NULL;
    EndpointSettings settings = settings_of(host);
    char *problem;
    Receiver self = {host, endpoint_open(&settings, checker, &problem)};
    return passes(host, "listen", problem) ? g_memdup2(&self, sizeof self) : NULL;
}

static bool probe(void *state)
{
    const Receiver *self = state;
    EndpointSettings settings = settings_of(self->host);
    return passes(self->host, "tls_certificate", server_probe(&settings.server));
}

static void report_refusals(const Receiver *self)
{
    const char *reason;
    uint64_t refused = endpoint_refusals(self->endpoint, &reason);
    if (refused == 0)
        return;
    self->host->log(self->host, OUTBOXD_LOG_WARNING, "refused a request: %s", reason);
    self->host->report(self->host, refused, -1);
}

static bool receive(void *state, int timeout_ms)
{
    const Receiver *self = state;
    const outboxd_host *host = self->host;
    if (!passes(host, "listen", endpoint_listen(self->endpoint)))
        return false;
    const GArray *messages = endpoint_take(self->endpoint, host->wake_fd, timeout_ms);
    if (messages->len > 0)
        endpoint_answer(self->endpoint, endpoint_choose_ids(self->endpoint) &&
                                            host->store(host, (const void *)messages->data, messages->len));
    report_refusals(self);
    return true;
}

static void close_receiver(void *state)
{
    Receiver *self = state;
    report_refusals(self);
    endpoint_close(self->endpoint);
    g_free(self);
}

const outboxd_receiver http_receiver = {
    .options = options,
    .check = check,
    .open = open_receiver,
    .receive = receive,
    .probe = probe,
    .close = close_receiver,
};
