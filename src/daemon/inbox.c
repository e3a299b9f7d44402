#include "daemon/inbox.h"

#include "base/log.h"
#include "daemon/db_worker.h"
#include "host/receiver.h"
#include "store/intake.h"

#define STOP_GRACE SECOND
#define QUICK_FAILURE SECOND
#define OUTAGE_SHOWN (5 * SECOND)

struct Inbox {
    Config *config;
    const Section *section;
    Binding *binding; /* NULL for `plugin = none`, as are the next two. */
    char *id;
    Db *db; /* The receiver's. */

    /* The loop's. */
    Receiver *receiver;
    void (*stopped)(void *owner);
    void *owner;
    Micros stopping_since;

    uv_mutex_t lock; /* Guards the rest. */
    IntakeCounts unreported;
    int64_t lag;
    char *source_problem, *database_problem;
    _Atomic Micros database_problem_until; /* With no traffic, no store would show that an outage is over. */
};

Inbox *inbox_new(Config *config, const Section *section, const Binding *binding)
{
    Inbox *inbox = g_new(Inbox, 1);
    *inbox = (Inbox){.config = config_ref(config), .section = section, .lag = -1};
    uv_mutex_init(&inbox->lock);
    if (binding) {
        DbOptions options = relay_db_options(config, "inbox");
        options.only_stores = true;
        inbox->binding = g_memdup2(binding, sizeof *binding);
        inbox->id = g_uuid_string_random();
        inbox->db = db_new(config, options);
    }
    return inbox;
}

void inbox_free(Inbox *inbox)
{
    g_clear_pointer(&inbox->db, db_free);
    g_free(inbox->binding);
    g_free(inbox->id);
    g_free(inbox->source_problem);
    g_free(inbox->database_problem);
    uv_mutex_destroy(&inbox->lock);
    config_unref(inbox->config);
    g_free(inbox);
}

bool inbox_equal(const Inbox *inbox, const Inbox *other)
{
    return section_equal(inbox->section, other->section) &&
           section_equal(inbox->config->database, other->config->database);
}

static void count(Inbox *inbox, IntakeCounts counts)
{
    uv_mutex_lock(&inbox->lock);
    inbox->unreported.received += counts.received;
    inbox->unreported.duplicates += counts.duplicates;
    inbox->unreported.refused += counts.refused;
    uv_mutex_unlock(&inbox->lock);
}

/* ---- The receiver's thread ---- */

static void set_problem(Inbox *inbox, char **slot, const char *problem)
{
    uv_mutex_lock(&inbox->lock);
    g_free(*slot);
    *slot = g_strdup(problem);
    uv_mutex_unlock(&inbox->lock);
}

/* The connection may have been lost while it was idle. Asking or storing twice is harmless. */
static bool is_worth_repeating(const Inbox *inbox, Micros began, GError **error)
{
    if (!error_is(*error, ERROR_UNREACHABLE) || inbox->database_problem || clock_now() >= began + QUICK_FAILURE)
        return false;
    g_clear_error(error);
    return true;
}

/* Always returns false. */
static bool cannot_store(Inbox *inbox, const GError *error)
{
    log_warning(&(LogFields){.inbox = inbox->section->name}, "cannot store, so messages stay with their senders: %s",
                error->message);
    inbox->database_problem_until = error_is(error, ERROR_UNREACHABLE) ? clock_now() + OUTAGE_SHOWN : NEVER;
    set_problem(inbox, &inbox->database_problem, error->message);
    /* A session's plans keep their row security checks after its role was given BYPASSRLS. */
    if (error_is(error, ERROR_DENIED))
        db_disconnect(inbox->db);
    return false;
}

static bool on_recall(void *owner, const outboxd_bytes *ids, size_t size, outboxd_found *found, void *context)
{
    Inbox *inbox = owner;
    g_autoptr(GError) error = NULL;
    Micros began = clock_now();
    bool answered = intake_recall(inbox->db, inbox->section, ids, size, found, context, &error);
    if (is_worth_repeating(inbox, began, &error))
        answered = intake_recall(inbox->db, inbox->section, ids, size, found, context, &error);
    return answered || cannot_store(inbox, error);
}

static bool on_store(void *owner, const outboxd_message *messages, size_t size)
{
    Inbox *inbox = owner;
    g_autoptr(GError) error = NULL;
    Micros began = clock_now();
    int64_t fresh = intake_store(inbox->db, inbox->section, messages, size, &error);
    if (is_worth_repeating(inbox, began, &error))
        fresh = intake_store(inbox->db, inbox->section, messages, size, &error);
    if (fresh < 0)
        return cannot_store(inbox, error);
    if (inbox->database_problem) {
        log_info(&(LogFields){.inbox = inbox->section->name}, "storing again");
        set_problem(inbox, &inbox->database_problem, NULL);
    }
    count(inbox, (IntakeCounts){.received = fresh, .duplicates = (int64_t)size - fresh});
    return true;
}

static void set_lag(Inbox *inbox, int64_t lag)
{
    uv_mutex_lock(&inbox->lock);
    inbox->lag = lag;
    uv_mutex_unlock(&inbox->lock);
}

static void on_report(void *owner, uint64_t refused, int64_t lag)
{
    count(owner, (IntakeCounts){.refused = (int64_t)refused});
    set_lag(owner, lag);
}

static void on_health(void *owner, const char *problem)
{
    Inbox *inbox = owner;
    set_problem(inbox, &inbox->source_problem, problem);
    if (problem)
        set_lag(inbox, -1);
}

/* ---- The loop ---- */

static void on_stopped(void *owner)
{
    Inbox *inbox = owner;
    inbox->receiver = NULL;
    inbox->stopped(inbox->owner);
}

void inbox_start(Inbox *inbox, uv_loop_t *loop, void (*stopped)(void *owner), void *owner)
{
    static const ReceiverHooks hooks = {
        .store = on_store, .recall = on_recall, .report = on_report, .health = on_health, .stopped = on_stopped};
    if (!inbox->binding)
        return;
    inbox->stopped = stopped;
    inbox->owner = owner;
    log_info(&(LogFields){.inbox = inbox->section->name}, "receiving with the %s plugin", inbox->binding->plugin.name);
    inbox->receiver = receiver_start(loop, inbox->binding, &hooks, inbox);
}

void inbox_stop(Inbox *inbox)
{
    if (inbox->stopping_since)
        return;
    inbox->stopping_since = clock_now();
    if (inbox->receiver)
        receiver_stop(inbox->receiver);
}

void inbox_tick(Inbox *inbox)
{
    if (inbox_is_stopping(inbox) && clock_now() > inbox->stopping_since + STOP_GRACE) {
        db_interrupt(inbox->db);
        receiver_interrupt(inbox->receiver);
    }
}

bool inbox_is_stopping(const Inbox *inbox)
{
    return inbox->stopping_since && inbox->receiver;
}

bool inbox_has_stopped(const Inbox *inbox)
{
    return inbox->stopping_since && !inbox->receiver;
}

/* ---- Housekeeping ---- */

bool inbox_keep_house(Inbox *inbox, Db *db, bool last, bool *more, GError **error)
{
    uv_mutex_lock(&inbox->lock);
    const char *database_problem = clock_now() < inbox->database_problem_until ? inbox->database_problem : NULL;
    g_autofree char *problem = g_strdup(inbox->source_problem ? inbox->source_problem : database_problem);
    IntakeReport report = {
        .receiver = inbox->id, .leaving = last, .added = inbox->unreported, .lag = inbox->lag, .problem = problem};
    inbox->unreported = (IntakeCounts){0};
    uv_mutex_unlock(&inbox->lock);

    if (!intake_report(db, inbox->section, &report, error)) {
        count(inbox, report.added);
        return false;
    }
    return last || intake_expire(db, inbox->section, more, error);
}
