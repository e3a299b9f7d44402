#include "host/sender.h"

#include "base/log.h"
#include "base/watchdog.h"
#include "base/worker.h"
#include "host/services.h"

enum {
    BUSY_POLL_MS = 100,
    IDLE_POLL_MS = 1000,
    EVENTS_A_CLOCK_READING = 64
};
#define LONGEST_ANSWER_DELAY (5 * MILLISECOND)

typedef struct {
    Job job;
    Sender *sender;
    GPtrArray *events;
    unsigned cancels; /* As many as had been asked for when it was submitted. */
} Batch;

struct Sender {
    Services services;
    const Plugin *plugin;
    const SenderHooks *hooks;
    void *owner;
    Worker *worker;
    Micros patience; /* A send can take a login, a lookup and the request itself. */

    _Atomic Micros allowed_until;
    atomic_uint cancels;
    atomic_bool interrupted;
    Watch watch;

    /* The thread's own. */
    void *state;
    unsigned cancels_done;
    GPtrArray *slots; /* The events that the plugin holds, and NULL in the free ones. */
    GArray *free_slots;
    unsigned held;
    GPtrArray *answered;
    Micros progress_at;
};

static void batch_free(Batch *batch)
{
    g_ptr_array_unref(batch->events);
    g_free(batch);
}

static void on_answers(Job *job)
{
    Batch *batch = (Batch *)job;
    batch->sender->hooks->answered(batch->sender->owner, (Event **)batch->events->pdata, batch->events->len);
    batch_free(batch);
}

static void flush_answers(Sender *sender)
{
    if (!sender->answered->len)
        return;
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){.job.done = on_answers, .sender = sender, .events = sender->answered};
    sender->answered = g_ptr_array_new();
    sender->progress_at = clock_now();
    worker_reply(sender->worker, &batch->job);
}

static void answer(Sender *sender, Event *event, const outboxd_result *result)
{
    event->verdict = result->verdict;
    if (result->may_have_arrived)
        event->view.may_have_arrived = true;
    if (result->verdict != OUTBOXD_CONFIRMED || sender->services.host.wants_receipts)
        event_set_answer(event, result);
    g_ptr_array_add(sender->answered, event);
}

static void take_slot(Sender *sender, Event *event)
{
    unsigned free_count = sender->slots->len - sender->held++;
    if (free_count > 0) {
        event->slot = g_array_index(sender->free_slots, uint32_t, free_count - 1);
        sender->slots->pdata[event->slot] = event;
    } else {
        event->slot = sender->slots->len;
        g_ptr_array_add(sender->slots, event);
        g_array_set_size(sender->free_slots, sender->slots->len);
    }
}

static void free_slot(Sender *sender, uint32_t slot)
{
    sender->slots->pdata[slot] = NULL;
    g_array_index(sender->free_slots, uint32_t, sender->slots->len - sender->held--) = slot;
}

static void on_done(const outboxd_host *host, const outboxd_event *view, const outboxd_result *result)
{
    Sender *sender = (Sender *)host;
    Event *event = (Event *)view;
    GPtrArray *slots = sender->slots;
    if (event->slot >= slots->len || slots->pdata[event->slot] != event || result->verdict < OUTBOXD_CONFIRMED ||
        result->verdict > OUTBOXD_RETURNED) {
        log_error(&(LogFields){.transport = host->name},
                  "the plugin gave a second or an invalid verdict; `outboxd plugin-test` can find its fault");
        return;
    }
    free_slot(sender, event->slot);
    /* What a plugin makes of being interrupted is no fault of the event's or the destination's. */
    if (sender->interrupted && sender->cancels != sender->cancels_done && result->verdict != OUTBOXD_CONFIRMED)
        answer(sender, event,
               &(outboxd_result){
                   .verdict = VERDICT_CANCELLED, .summary = "the send was cancelled", .may_have_arrived = true});
    else
        answer(sender, event,
               sender->plugin->abi_minor > 0
                   ? result
                   : &(outboxd_result){result->verdict, result->summary, result->response, result->retry_after_ms,
                                       result->may_have_arrived,
                                       .destination_alive =
                                           result->destination_alive}); /* In ABI 1.0, what follows is padding. */
}

static void interrupt_plugin(void *owner)
{
    Sender *sender = owner;
    if (!sender->plugin->interrupt)
        return;
    sender->interrupted = true;
    sender->plugin->interrupt(sender->state);
}

static void close_plugin(Sender *sender, outboxd_verdict verdict, const char *summary)
{
    if (!sender->state)
        return;
    watch_remove(&sender->watch);
    sender->plugin->close(sender->state);
    sender->state = NULL;
    sender->interrupted = false;
    outboxd_result result = {.verdict = verdict, .summary = summary, .may_have_arrived = true};
    for (uint32_t slot = 0; sender->held > 0; slot++) {
        if (sender->slots->pdata[slot]) {
            answer(sender, sender->slots->pdata[slot], &result);
            free_slot(sender, slot);
        }
    }
}

/* Closes the plugin if it may not go on. */
static void supervise(Sender *sender, Micros now)
{
    unsigned cancels = sender->cancels;
    bool cancelled = cancels != sender->cancels_done || now >= sender->allowed_until;
    if (cancelled && (sender->held || sender->interrupted))
        close_plugin(sender, VERDICT_CANCELLED, "the send was cancelled");
    else if (sender->interrupted || (sender->held && now > sender->progress_at + sender->patience))
        close_plugin(sender, OUTBOXD_UNAVAILABLE, "the plugin gave no verdict in time");
    sender->cancels_done = cancels;
}

static bool open_plugin(Sender *sender)
{
    if (!sender->state && (sender->state = sender->plugin->open(&sender->services.host)))
        watch_add(&sender->watch, interrupt_plugin, sender);
    return sender->state != NULL;
}

static void send_one(Sender *sender, Event *event, Micros now)
{
    if (!sender->held && !sender->answered->len)
        sender->progress_at = now;
    take_slot(sender, event);
    atomic_store_explicit(&sender->watch.deadline, now + sender->patience, memory_order_relaxed);
    sender->plugin->send(sender->state, &event->view);
}

/* Whether the batch may go on. If the plugin cannot be opened, `next` gets that as its verdict. */
static bool prepare_to_send(Sender *sender, const Batch *batch, Event *next, Micros now)
{
    bool is_first = next == batch->events->pdata[0];
    supervise(sender, now);
    if (batch->cancels != sender->cancels_done || now >= sender->allowed_until || !(sender->state || is_first))
        return false;
    if (!open_plugin(sender))
        answer(sender, next,
               &(outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = services_failure(&sender->services)});
    return sender->state != NULL;
}

static void run_batch(Job *job)
{
    Batch *batch = (Batch *)job;
    Sender *sender = batch->sender;
    bool blocks = !sender->plugin->poll, may_send = true, run_is_broken = false;
    Micros now = 0;
    for (unsigned i = 0; i < batch->events->len; i++) {
        Event *event = batch->events->pdata[i];
        events_prefetch(batch->events->pdata, i, batch->events->len);
        if (may_send && (blocks || i % EVENTS_A_CLOCK_READING == 0)) {
            now = clock_now();
            if (blocks && now > sender->progress_at + LONGEST_ANSWER_DELAY)
                flush_answers(sender);
            may_send = prepare_to_send(sender, batch, event, now);
        }
        run_is_broken &= event->view.follows;
        if (may_send && !run_is_broken)
            send_one(sender, event, now);
        else if (!event->verdict)
            answer(sender, event, &(outboxd_result){.verdict = OUTBOXD_RETURNED});
        run_is_broken |= event->verdict > OUTBOXD_CONFIRMED;
        may_send &= event->verdict != OUTBOXD_UNAVAILABLE && event->verdict != OUTBOXD_THROTTLED;
    }
    sender->watch.deadline = NEVER;
    batch_free(batch);
}

static void wait_for_verdicts(void *owner, int wake_fd)
{
    Sender *sender = owner;
    flush_answers(sender);
    Micros now = clock_now();
    supervise(sender, now);
    if (sender->state && sender->plugin->poll) {
        sender->watch.deadline = now + sender->patience;
        sender->plugin->poll(sender->state, sender->held ? BUSY_POLL_MS : 0);
        sender->watch.deadline = NEVER;
    }
    flush_answers(sender);
    if (!sender->held || !sender->plugin->poll)
        worker_sleep(wake_fd, sender->held ? BUSY_POLL_MS : IDLE_POLL_MS);
}

static void finish(void *owner)
{
    close_plugin(owner, VERDICT_CANCELLED, "the send was cancelled");
    flush_answers(owner);
}

static void on_stopped(void *owner)
{
    Sender *sender = owner;
    sender->hooks->stopped(sender->owner);
    services_fini(&sender->services);
    g_ptr_array_unref(sender->slots);
    g_array_unref(sender->free_slots);
    g_ptr_array_unref(sender->answered);
    g_free(sender);
}

Sender *sender_start(uv_loop_t *loop, const Binding *binding, const SenderHooks *hooks, void *owner)
{
    static const WorkerHooks worker_hooks = {wait_for_verdicts, finish, on_stopped};
    Sender *sender = g_new0(Sender, 1);
    services_init(&sender->services, binding);
    outboxd_host *host = &sender->services.host;
    host->done = on_done;
    sender->plugin = &binding->plugin;
    sender->hooks = hooks;
    sender->owner = owner;
    sender->patience = (4 * host->timeout_ms + host->connect_timeout_ms) * MILLISECOND + SECOND;
    sender->slots = g_ptr_array_new();
    sender->free_slots = g_array_new(false, false, sizeof(uint32_t));
    sender->answered = g_ptr_array_new();
    sender->worker = worker_start(loop, binding->plugin.name, &worker_hooks, sender);
    host->wake_fd = worker_wake_fd(sender->worker);
    return sender;
}

void sender_send(Sender *sender, GPtrArray *events)
{
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){.job.run = run_batch, .sender = sender, .events = events, .cancels = sender->cancels};
    worker_submit(sender->worker, &batch->job);
}

void sender_allow_until(Sender *sender, Micros deadline)
{
    sender->allowed_until = deadline;
}

void sender_cancel(Sender *sender)
{
    sender->cancels++;
    watch_fire(&sender->watch);
    sender_send(sender, g_ptr_array_new());
}

void sender_stop(Sender *sender)
{
    worker_stop(sender->worker);
}
