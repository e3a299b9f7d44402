#include "cli/plugin_test_rig.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    POLL_MS = 100,
    /* Shorter values turn up in messages by chance. */
    SHORTEST_SECRET = 6,
};

/* For a busy machine; also all that `interrupt` and `close` may take. */
#define GRACE (2 * SECOND)

void rig_fail(Rig *rig, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(rig->report->remark, sizeof rig->report->remark, format, arguments);
    va_end(arguments);
    rig->report->outcome = OUTCOME_FAILED;
    _exit(1);
}

void rig_conclude(Rig *rig, Outcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(rig->report->remark, sizeof rig->report->remark, format, arguments);
    va_end(arguments);
    rig->report->outcome = outcome;
}

/* ---- What the plugin calls ---- */

static Rig *rig_of(const outboxd_host *host)
{
    return (Rig *)host;
}

static const outboxd_host *relay_host(const outboxd_host *host)
{
    return rig_of(host)->subject->host;
}

static const char *on_option(const outboxd_host *host, const char *name)
{
    return relay_host(host)->option(relay_host(host), name);
}

static int64_t on_number(const outboxd_host *host, const char *name)
{
    return relay_host(host)->number(relay_host(host), name);
}

static const outboxd_setting *on_setting(const outboxd_host *host, size_t index)
{
    return relay_host(host)->setting(relay_host(host), index);
}

static char *on_expand(const outboxd_host *host, const char *text, const outboxd_event *event,
                       const outboxd_variable *variables, outboxd_escape escape, size_t *size, const char **problem)
{
    return relay_host(host)->expand(relay_host(host), text, event, variables, escape, size, problem);
}

static bool on_may_forward(const outboxd_host *host, const char *name, const char *option)
{
    return relay_host(host)->may_forward(relay_host(host), name, option);
}

static void check_discretion(Rig *rig, const char *text, const char *place)
{
    if (strstr(text, PAYLOAD_MARK))
        rig_fail(rig, "%s holds a payload", place);
    const GPtrArray *settings = rig->subject->section->settings;
    for (unsigned i = 0; i < settings->len; i++) {
        const Setting *setting = settings->pdata[i];
        const char *value = setting->public.value;
        if (setting->option->flags & OUTBOXD_SECRET && strlen(value) >= SHORTEST_SECRET && strstr(text, value))
            rig_fail(rig, "%s holds the secret option %s", place, setting->public.name);
    }
}

G_GNUC_PRINTF(3, 4)
static void on_log(const outboxd_host *host, G_GNUC_UNUSED outboxd_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    check_discretion(rig_of(host), line, "a log line");
}

G_GNUC_PRINTF(3, 4)
static void on_fail(const outboxd_host *host, G_GNUC_UNUSED const char *option, const char *format, ...)
{
    Rig *rig = rig_of(host);
    va_list arguments;
    va_start(arguments, format);
    g_free(rig->open_failure);
    rig->open_failure = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    check_discretion(rig, rig->open_failure, "the text given to `fail`");
}

static void retire(Rig *rig, const outboxd_event *event, void *size)
{
    g_hash_table_insert(rig->ended, (void *)event, size);
    if (rig->guards_events)
        mprotect((void *)event, GPOINTER_TO_SIZE(size), PROT_NONE);
}

static void on_done(const outboxd_host *host, const outboxd_event *event, const outboxd_result *result)
{
    Rig *rig = rig_of(host);
    if (g_thread_self() != rig->thread)
        rig_fail(rig, "`done` was called from another thread; hand verdicts over in `poll`");
    void *size = NULL;
    if (!g_hash_table_steal_extended(rig->in_flight, event, NULL, &size))
        rig_fail(rig, g_hash_table_contains(rig->ended, event) ? "an event got a second verdict, or one after `close`"
                                                               : "`done` was given a pointer that is not from `send`");
    if (!result || result->verdict < OUTBOXD_CONFIRMED || result->verdict > OUTBOXD_RETURNED)
        rig_fail(rig, "an event got an invalid verdict");
    if (result->summary)
        check_discretion(rig, result->summary, "a summary");
    if (result->verdict != OUTBOXD_CONFIRMED && result->verdict != OUTBOXD_RETURNED) {
        if (!result->summary || !*result->summary)
            rig_fail(rig, "a failure has no summary, so `status` could not say why");
        g_strlcpy(rig->report->last_failure, result->summary, sizeof rig->report->last_failure);
    }
    rig->report->verdicts[result->verdict]++;
    rig->progressed_at = clock_now();
    retire(rig, event, size);
}

void rig_init(Rig *rig, const Subject *subject, Report *report)
{
    *rig = (Rig){
        .host = {.name = subject->host->name,
                 .timeout_ms = subject->host->timeout_ms,
                 .connect_timeout_ms = subject->host->connect_timeout_ms,
                 .max_in_flight = subject->host->max_in_flight,
                 .wants_receipts = true,
                 .wake_fd = eventfd(0, EFD_CLOEXEC),
                 .option = on_option,
                 .number = on_number,
                 .setting = on_setting,
                 .log = on_log,
                 .fail = on_fail,
                 .done = on_done,
                 .expand = on_expand,
                 .may_forward = on_may_forward},
        .subject = subject,
        .report = report,
        .thread = g_thread_self(),
        .guards_events = true,
        .in_flight = g_hash_table_new(NULL, NULL),
        .ended = g_hash_table_new(NULL, NULL),
    };
}

static void free_event(void *event, void *size, void *data)
{
    if (((const Rig *)data)->guards_events)
        munmap(event, GPOINTER_TO_SIZE(size));
    else
        g_free(event);
}

void rig_fini(Rig *rig)
{
    g_hash_table_foreach(rig->ended, free_event, rig);
    g_hash_table_unref(rig->ended);
    g_hash_table_unref(rig->in_flight);
    g_free(rig->open_failure);
    close(rig->host.wake_fd);
}

/* ---- Calling the plugin ---- */

static Micros patience(const Rig *rig)
{
    return (rig->host.timeout_ms + rig->host.connect_timeout_ms) * MILLISECOND + GRACE;
}

static void enter(Rig *rig, const char *callback, Micros limit)
{
    rig->report->deadline = clock_now() + limit;
    rig->report->callback = callback;
}

static void leave(Rig *rig)
{
    rig->report->callback = NULL;
}

bool rig_open(Rig *rig)
{
    g_clear_pointer(&rig->open_failure, g_free);
    enter(rig, "open", patience(rig));
    rig->state = rig->subject->plugin->open(&rig->host);
    leave(rig);
    if (!rig->state && !rig->open_failure)
        rig_fail(rig, "`open` returned NULL without calling `fail`");
    return rig->state != NULL;
}

void rig_poll(Rig *rig, int timeout_ms)
{
    if (!rig->subject->plugin->poll)
        return;
    enter(rig, "poll", patience(rig));
    rig->subject->plugin->poll(rig->state, timeout_ms);
    leave(rig);
}

static void await_at_most(Rig *rig, unsigned in_flight)
{
    while (g_hash_table_size(rig->in_flight) > in_flight) {
        if (!rig->subject->plugin->poll)
            rig_fail(rig, "`send` gave no verdict, and there is no `poll` to give it later");
        if (clock_now() - rig->progressed_at > patience(rig))
            rig_fail(rig, "%u events got no verdict within timeout", g_hash_table_size(rig->in_flight));
        rig_poll(rig, POLL_MS);
    }
}

void rig_await_verdicts(Rig *rig)
{
    await_at_most(rig, 0);
}

/* Copies `bytes` to `*end`, with the NUL that the host promises. */
static const char *append(char **end, outboxd_bytes bytes)
{
    if (!bytes.data)
        return NULL;
    char *copy = *end;
    *end = mempcpy(copy, bytes.data, bytes.size);
    *(*end)++ = '\0';
    return copy;
}

void rig_send(Rig *rig, outboxd_event event)
{
    await_at_most(rig, rig->host.max_in_flight - 1);

    g_autofree char *id = g_uuid_string_random();
    size_t size = sizeof event + strlen(id) + event.key.size + event.payload.size + 3;
    outboxd_event *copy = rig->guards_events
                              ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                              : g_malloc(size);
    if (copy == MAP_FAILED)
        rig_fail(rig, "out of memory");
    char *end = (char *)(copy + 1);
    event.id = append(&end, (outboxd_bytes){id, strlen(id)});
    event.key.data = append(&end, event.key);
    event.payload.data = append(&end, event.payload);
    event.topic = rig->subject->topic;
    event.created_at_us = g_get_real_time();
    *copy = event;

    g_hash_table_insert(rig->in_flight, copy, GSIZE_TO_POINTER(size));
    enter(rig, "send", patience(rig));
    rig->subject->plugin->send(rig->state, copy);
    leave(rig);
    rig->progressed_at = clock_now();
}

static void *call_interrupt(void *data)
{
    const Rig *rig = data;
    rig->subject->plugin->interrupt(rig->state);
    return NULL;
}

void rig_interrupt(Rig *rig)
{
    if (!rig->subject->plugin->interrupt)
        return;
    enter(rig, "interrupt", GRACE);
    g_thread_join(g_thread_new("interrupt", call_interrupt, rig));
    leave(rig);
}

static gboolean take_back(void *event, void *size, void *rig)
{
    retire(rig, event, size);
    return true;
}

void rig_close(Rig *rig)
{
    enter(rig, "close", GRACE);
    rig->subject->plugin->close(rig->state);
    leave(rig);
    rig->state = NULL;
    g_hash_table_foreach_remove(rig->in_flight, take_back, rig);
}
