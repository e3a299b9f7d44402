#include "host/receiver.h"

#include "base/log.h"
#include "base/watchdog.h"
#include "base/worker.h"
#include "host/services.h"

enum {
    RECEIVE_MS = 500,
    FIRST_PAUSE_MS = 200,
    LONGEST_PAUSE_MS = 5000,
    FIRST_LOGIN_PAUSE_MS = 5000,
    LOGIN_PAUSE_GROWTH = 4,
    LONGEST_LOGIN_PAUSE_MS = 10 * 60 * 1000,
};

/* Some clients open at once and find out only later that their broker is still away. */
#define PROVEN_AFTER (3 * SECOND)
/* A refusal can take a while, so a login is proven later. */
#define LOGIN_PROVEN_AFTER (60 * SECOND)

struct Receiver {
    Services services;
    const outboxd_receiver *plugin;
    const ReceiverHooks *hooks;
    void *owner;
    Worker *worker;
    Micros patience;

    Watch watch;
    atomic_bool interrupted;

    /* The thread's own. */
    void *state;
    Micros opened_at;
    int pause_ms; /* 0 while it works. */
    int login_pause_ms;
};

static void recover(Receiver *receiver)
{
    if (!receiver->pause_ms)
        return;
    receiver->pause_ms = 0;
    log_info(&(LogFields){.inbox = receiver->services.host.name}, "receiving again");
    receiver->hooks->health(receiver->owner, NULL);
}

static bool ask_database(Receiver *receiver, const outboxd_message *messages, size_t count)
{
    receiver->watch.deadline = NEVER; /* The database has a deadline of its own. */
    bool stored = receiver->hooks->store(receiver->owner, messages, count);
    receiver->watch.deadline = clock_now() + receiver->patience;
    return stored;
}

static bool on_store(const outboxd_host *host, const outboxd_message *messages, size_t count)
{
    Receiver *receiver = (Receiver *)host;
    if (!count)
        return true;
    g_autofree outboxd_message *filtered = header_filter_messages(&receiver->services.headers, messages, count);
    bool stored = ask_database(receiver, filtered ? filtered : messages, count);
    if (stored)
        recover(receiver);
    return stored;
}

static bool on_recall(const outboxd_host *host, const outboxd_bytes *ids, size_t count, outboxd_found *found,
                      void *context)
{
    Receiver *receiver = (Receiver *)host;
    receiver->watch.deadline = NEVER;
    bool answered = receiver->hooks->recall(receiver->owner, ids, count, found, context);
    receiver->watch.deadline = clock_now() + receiver->patience;
    return answered;
}

static bool on_can_store(const outboxd_host *host)
{
    return ask_database((Receiver *)host, &(outboxd_message){0}, 0);
}

static void on_report(const outboxd_host *host, uint64_t refused, int64_t lag)
{
    const Receiver *receiver = (const Receiver *)host;
    receiver->hooks->report(receiver->owner, refused, lag);
}

static void interrupt_plugin(void *owner)
{
    Receiver *receiver = owner;
    if (!receiver->plugin->interrupt)
        return;
    receiver->interrupted = true;
    receiver->plugin->interrupt(receiver->state);
}

static bool open_plugin(Receiver *receiver)
{
    if (!receiver->state && (receiver->state = receiver->plugin->open(&receiver->services.host))) {
        receiver->opened_at = clock_now();
        watch_add(&receiver->watch, interrupt_plugin, receiver);
    }
    return receiver->state != NULL;
}

static void close_plugin(void *owner)
{
    Receiver *receiver = owner;
    if (!receiver->state)
        return;
    watch_remove(&receiver->watch);
    receiver->plugin->close(receiver->state);
    receiver->state = NULL;
    receiver->interrupted = false;
}

static bool receive(Receiver *receiver)
{
    receiver->watch.deadline = clock_now() + receiver->patience;
    bool works = receiver->plugin->receive(receiver->state, RECEIVE_MS);
    receiver->watch.deadline = NEVER;
    return works && !receiver->interrupted;
}

static int next_pause_ms(Receiver *receiver)
{
    receiver->pause_ms = CLAMP(2 * receiver->pause_ms, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    if (!receiver->services.login_refused)
        return receiver->pause_ms;
    receiver->services.login_refused = false;
    receiver->login_pause_ms =
        CLAMP(LOGIN_PAUSE_GROWTH * receiver->login_pause_ms, FIRST_LOGIN_PAUSE_MS, LONGEST_LOGIN_PAUSE_MS);
    log_info(&(LogFields){.inbox = receiver->services.host.name},
             "the next login is in %d s, so that the account is not locked; a restart tries at once",
             receiver->login_pause_ms / 1000);
    return receiver->login_pause_ms;
}

static void take_turn(void *owner, int wake_fd)
{
    Receiver *receiver = owner;
    receiver->services.host.wake_fd = wake_fd;
    if (open_plugin(receiver) && receive(receiver)) {
        Micros open_for = clock_now() - receiver->opened_at;
        if (open_for > PROVEN_AFTER)
            recover(receiver);
        if (open_for > LOGIN_PROVEN_AFTER)
            receiver->login_pause_ms = 0;
        return;
    }
    const char *problem =
        receiver->interrupted ? "the source did not answer in time" : services_failure(&receiver->services);
    log_warning(&(LogFields){.inbox = receiver->services.host.name}, "cannot receive: %s", problem);
    receiver->hooks->health(receiver->owner, problem);
    close_plugin(receiver);
    worker_sleep(wake_fd, next_pause_ms(receiver));
}

static void on_stopped(void *owner)
{
    Receiver *receiver = owner;
    services_fini(&receiver->services);
    receiver->hooks->stopped(receiver->owner);
    g_free(receiver);
}

Receiver *receiver_start(uv_loop_t *loop, const Binding *binding, const ReceiverHooks *hooks, void *owner)
{
    static const WorkerHooks worker_hooks = {take_turn, close_plugin, on_stopped};
    Receiver *receiver = g_new0(Receiver, 1);
    services_init(&receiver->services, binding);
    outboxd_host *host = &receiver->services.host;
    host->store = on_store;
    host->can_store = on_can_store;
    host->report = on_report;
    host->recall = on_recall;
    receiver->plugin = binding->plugin.receiver;
    receiver->hooks = hooks;
    receiver->owner = owner;
    receiver->patience = (2 * host->timeout_ms + host->connect_timeout_ms + RECEIVE_MS) * MILLISECOND;
    receiver->worker = worker_start(loop, "inbox", &worker_hooks, receiver);
    return receiver;
}

void receiver_stop(Receiver *receiver)
{
    worker_stop(receiver->worker);
}

void receiver_interrupt(Receiver *receiver)
{
    watch_fire(&receiver->watch);
}
