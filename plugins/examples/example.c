/* A complete outboxd transport: it prints a line for each event.
 *
 *     cc -shared -fPIC $(pkg-config --cflags outboxd) example.c -o example.so
 *     outboxd plugin-test ./example.so
 */
#include <outboxd/plugin.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The keys of its [transport] section. */
static const outboxd_option options[] = {
    {.name = "prefix", .type = OUTBOXD_TEXT, .default_value = "event", .help = "the first word of each line"},
    {0},
};

/* What this returns is passed to the other callbacks. A real transport would keep its connection there too. */
static void *example_open(const outboxd_host *host)
{
    return (void *)host;
}

/* Runs on the transport's own thread, and may block. Every event gets exactly one verdict. */
static void example_send(void *state, const outboxd_event *event)
{
    const outboxd_host *host = state;
    outboxd_result result = {.verdict = OUTBOXD_CONFIRMED};

    if (strchr(event->id, '\n') || strchr(event->topic, '\n')) {
        /* This event's own fault, and for good. */
        result = (outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = "its id or topic has a line break"};
    } else if (printf("%s %s %s (%zu bytes)\n", host->option(host, "prefix"), event->id, event->topic,
                      event->payload.size) < 0 ||
               fflush(stdout) != 0) {
        /* No event's fault: they all wait. */
        result = (outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = strerror(errno)};
    }
    host->done(host, event, &result);
}

static void example_close(void *state)
{
    (void)state;
}

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,  .name = "example",    .options = options,
    .open = example_open, .send = example_send, .close = example_close,
};
