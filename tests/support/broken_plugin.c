/* A transport with one fault, which the option `fault` names. With no fault it keeps every rule. */
#include <outboxd/plugin.h>

#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const outboxd_option options[] = {
    {.name = "fault", .default_value = "none"},
    {.name = "port", .type = OUTBOXD_INTEGER},
    {.name = "password", .flags = OUTBOXD_SECRET},
    {0},
};

static const outboxd_host *host;
static const outboxd_event *pending;
static bool closed;

static bool has(const char *fault)
{
    return strcmp(host->option(host, "fault"), fault) == 0;
}

static void *broken_open(const outboxd_host *given)
{
    host = given;
    if (has("opens once") && closed) {
        host->fail(host, NULL, "closed before");
        return NULL;
    }
    if (has("logs a secret"))
        host->log(host, OUTBOXD_LOG_DEBUG, "logging in with %s", host->option(host, "password"));
    return has("mute open") ? NULL : &host;
}

/* Connecting a datagram socket sends nothing, and succeeds unless the network is cut. */
static bool is_reachable(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)host->number(host, "port")),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    bool connected = connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return connected;
}

static outboxd_result judge(const outboxd_event *event)
{
    if (has("invalid verdict"))
        return (outboxd_result){0};
    if (has("no summary"))
        return (outboxd_result){.verdict = OUTBOXD_FAILED};
    if (has("quotes the payload"))
        return (outboxd_result){.verdict = OUTBOXD_FAILED, .summary = event->payload.data};
    if (is_reachable() || has("confirms in an outage"))
        return (outboxd_result){.verdict = OUTBOXD_CONFIRMED};
    return (outboxd_result){.verdict = has("blames the event") ? OUTBOXD_FAILED : OUTBOXD_UNAVAILABLE,
                            .summary = "cannot connect"};
}

static void *answer(void *event)
{
    outboxd_result result = judge(event);
    host->done(host, event, &result);
    return NULL;
}

static void broken_send(void *state, const outboxd_event *event)
{
    static unsigned sent;
    (void)state;
    if ((has("needs a key") && !event->key.data) || (has("small buffer") && event->payload.size > 1 << 20) ||
        (has("wears out") && ++sent > 150))
        abort();
    if (has("hangs"))
        pause();
    if (has("exits"))
        _exit(0);
    if (pending)
        answer((void *)pending);
    pending = event;
}

static void broken_poll(void *state, int timeout_ms)
{
    (void)state;
    if (!pending || has("no verdict")) {
        usleep((useconds_t)timeout_ms * 1000);
        return;
    }
    const outboxd_event *event = pending;
    pending = NULL;
    pthread_t thread;
    if (has("answers from a thread") && pthread_create(&thread, NULL, answer, (void *)event) == 0)
        pthread_join(thread, NULL);
    answer((void *)event);
    if (has("two verdicts"))
        answer((void *)event);
    if (has("reads after the verdict"))
        host->log(host, OUTBOXD_LOG_DEBUG, "sent %s", event->id);
}

static void broken_interrupt(void *state)
{
    (void)state;
    if (has("interrupt blocks"))
        pause();
}

static void broken_close(void *state)
{
    (void)state;
    if (has("slow close") && pending)
        pause();
    if (!has("keeps abandoned events"))
        pending = NULL;
    closed = true;
}

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,           .name = "broken",      .options = options,
    .open = broken_open,           .send = broken_send,   .poll = broken_poll,
    .interrupt = broken_interrupt, .close = broken_close,
};
