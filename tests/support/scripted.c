/* A transport that answers as a test tells it to, and keeps a journal of every send. See scripted.py. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <jansson.h>
#include <outboxd/plugin.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct {
    const outboxd_event *event;
    outboxd_verdict verdict;
    int64_t due_us;
} Answer;

typedef struct {
    const outboxd_host *host;
    int journal_fd;
    int interrupt_fd;
    GArray *answers;
} Scripted;

static const struct {
    const char *word;
    outboxd_verdict verdict;
} VERDICTS[] = {
    {"confirmed", OUTBOXD_CONFIRMED},     {"rejected", OUTBOXD_REJECTED},   {"failed", OUTBOXD_FAILED},
    {"unavailable", OUTBOXD_UNAVAILABLE}, {"throttled", OUTBOXD_THROTTLED}, {"hang", OUTBOXD_FAILED},
};

static outboxd_verdict verdict_of(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(VERDICTS); i++)
        if (strcmp(VERDICTS[i].word, word) == 0)
            return VERDICTS[i].verdict;
    abort();
}

/* The override file's word, else the word for this attempt in the event's `script` header; the last one repeats. */
static char *choose_word(const Scripted *self, const outboxd_event *event)
{
    char *override = NULL;
    if (g_file_get_contents(self->host->option(self->host, "override"), &override, NULL, NULL))
        return override;
    for (size_t i = 0; i < event->header_count; i++) {
        if (strcmp(event->headers[i].name, "script") == 0) {
            g_auto(GStrv) words = g_strsplit(event->headers[i].value, " ", 0);
            return g_strdup(words[MIN(event->attempts, g_strv_length(words) - 1)]);
        }
    }
    return g_strdup("confirmed");
}

static void write_journal(const Scripted *self, const outboxd_event *event, const char *word)
{
    json_t *entry = json_pack("{ss ss? ss si sb si sf}", "id", event->id, "key", event->key.data, "word", word,
                              "attempts", (int)event->attempts, "may_have_arrived", event->may_have_arrived, "pid",
                              (int)getpid(), "time", (double)g_get_real_time() / G_USEC_PER_SEC);
    g_autofree char *text = json_dumps(entry, 0);
    json_decref(entry);
    /* One write, because several relays append to the file. */
    g_autofree char *line = g_strconcat(text, "\n", NULL);
    if (write(self->journal_fd, line, strlen(line)) < 0)
        abort();
}

static void *scripted_open(const outboxd_host *host)
{
    int journal_fd = open(host->option(host, "journal"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (journal_fd < 0) {
        host->fail(host, "journal", "cannot open the journal: %s", g_strerror(errno));
        return NULL;
    }
    Scripted *self = g_new(Scripted, 1);
    *self = (Scripted){host, journal_fd, eventfd(0, EFD_CLOEXEC), g_array_new(FALSE, FALSE, sizeof(Answer))};
    return self;
}

static void scripted_send(void *state, const outboxd_event *event)
{
    Scripted *self = state;
    g_autofree char *word = choose_word(self, event);
    write_journal(self, event, word);
    if (strcmp(word, "block") == 0) {
        poll(&(struct pollfd){.fd = self->interrupt_fd, .events = POLLIN}, 1, -1);
        return;
    }
    int64_t delay_ms = strcmp(word, "hang") == 0 ? self->host->timeout_ms : self->host->number(self->host, "delay");
    Answer answer = {event, verdict_of(word), g_get_monotonic_time() + delay_ms * 1000};
    g_array_append_val(self->answers, answer);
}

static void scripted_poll(void *state, int timeout_ms)
{
    Scripted *self = state;
    Answer *answers = (Answer *)self->answers->data;
    int64_t now_us = g_get_monotonic_time();
    int64_t wait_ms = timeout_ms;
    for (guint i = 0; i < self->answers->len; i++)
        wait_ms = MIN(wait_ms, MAX(answers[i].due_us - now_us + 999, 0) / 1000);
    struct pollfd wakers[] = {{.fd = self->host->wake_fd, .events = POLLIN},
                              {.fd = self->interrupt_fd, .events = POLLIN}};
    poll(wakers, G_N_ELEMENTS(wakers), (int)wait_ms);

    now_us = g_get_monotonic_time();
    guint waiting = 0;
    for (guint i = 0; i < self->answers->len; i++) {
        outboxd_result result = {.verdict = answers[i].verdict, .summary = "as scripted", .retry_after_ms = 300};
        if (answers[i].due_us > now_us)
            answers[waiting++] = answers[i];
        else
            self->host->done(self->host, answers[i].event, &result);
    }
    g_array_set_size(self->answers, waiting);
}

static void scripted_interrupt(void *state)
{
    const Scripted *self = state;
    eventfd_write(self->interrupt_fd, 1);
}

static void scripted_close(void *state)
{
    Scripted *self = state;
    close(self->journal_fd);
    close(self->interrupt_fd);
    g_array_unref(self->answers);
    g_free(self);
}

static const outboxd_option OPTIONS[] = {
    {.name = "journal", .flags = OUTBOXD_REQUIRED, .help = "the file that gets a JSON line for each send"},
    {.name = "override", .flags = OUTBOXD_REQUIRED, .help = "while this file exists, its word answers every event"},
    {.name = "delay", .type = OUTBOXD_DURATION, .default_value = "0ms", .help = "how long an answer takes"},
    {0},
};

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,     .name = "scripted",
    .options = OPTIONS,      .traits = &(const outboxd_traits){.max_in_flight = 64},
    .open = scripted_open,   .send = scripted_send,
    .poll = scripted_poll,   .interrupt = scripted_interrupt,
    .close = scripted_close,
};
