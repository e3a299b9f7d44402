#include "daemon/inboxes.h"

#include "base/log.h"
#include "daemon/db_worker.h"
#include "daemon/inbox.h"

enum {
    TICK_MS = 1000
};

/* One round of housekeeping. An inbox that has stopped stays until a round has published its last figures. */
typedef struct {
    Job job;
    Db *db;
    GPtrArray *running, *stopped; /* Of Inbox. */
    bool more;                    /* Retention has more to do. */
    bool failed;
} Round;

struct Inboxes {
    Round round; /* First, so that its job leads here. */
    bool in_round;
    uv_timer_t timer;
    Worker *housekeeper;
    Config *new_config; /* For the next round's connection. */
    GPtrArray *started, *waiting;
    Inboxes **stopping; /* What to clear in the end; NULL while they run. */
};

static bool keep_house(Round *round, const GPtrArray *inboxes, bool last, GError **error)
{
    for (unsigned i = 0; i < inboxes->len; i++) {
        if (!inbox_keep_house(inboxes->pdata[i], round->db, last, &round->more, error))
            return false;
    }
    return true;
}

static void run_round(Job *job)
{
    Round *round = (Round *)job;
    g_autoptr(GError) error = NULL;
    round->more = false;
    round->failed =
        !keep_house(round, round->stopped, true, &error) || !keep_house(round, round->running, false, &error);
    if (round->failed)
        log_warning(NULL, "the inboxes' figures and retention have to wait: %s", error->message);
}

static void begin_round(Inboxes *inboxes)
{
    Round *round = &inboxes->round;
    if (inboxes->in_round || !inboxes->started->len)
        return;
    g_autoptr(Config) config = g_steal_pointer(&inboxes->new_config);
    if (config) {
        g_clear_pointer(&round->db, db_free);
        round->db = db_new(config, relay_db_options(config, "inbox housekeeping"));
    }
    for (unsigned i = 0; i < inboxes->started->len; i++) {
        Inbox *inbox = inboxes->started->pdata[i];
        g_ptr_array_add(inbox_has_stopped(inbox) ? round->stopped : round->running, inbox);
    }
    inboxes->in_round = true;
    worker_submit(inboxes->housekeeper, &round->job);
}

static bool any(const GPtrArray *inboxes, bool (*holds)(const Inbox *inbox))
{
    for (unsigned i = 0; i < inboxes->len; i++) {
        if (holds(inboxes->pdata[i]))
            return true;
    }
    return false;
}

/* Takes whatever step has become possible. */
static void advance(void *owner)
{
    Inboxes *inboxes = owner;
    if (any(inboxes->started, inbox_is_stopping))
        return;
    bool changed = inboxes->waiting->len || any(inboxes->started, inbox_has_stopped);
    while (inboxes->waiting->len) {
        Inbox *inbox = g_ptr_array_steal_index(inboxes->waiting, 0);
        g_ptr_array_add(inboxes->started, inbox);
        inbox_start(inbox, inboxes->timer.loop, advance, inboxes);
    }
    /* The last figures are not worth waiting for a database that is away. */
    if (inboxes->stopping && !inboxes->in_round && (inboxes->round.failed || !inboxes->started->len))
        worker_stop(inboxes->housekeeper);
    else if (changed)
        begin_round(inboxes);
}

static void end_round(Job *job)
{
    Inboxes *inboxes = (Inboxes *)job;
    Round *round = &inboxes->round;
    inboxes->in_round = false;
    for (unsigned i = 0; i < round->stopped->len; i++)
        g_ptr_array_remove(inboxes->started, round->stopped->pdata[i]);
    g_ptr_array_set_size(round->stopped, 0);
    g_ptr_array_set_size(round->running, 0);
    advance(inboxes);
    if (round->more && !inboxes->stopping)
        begin_round(inboxes);
}

static void on_tick(uv_timer_t *timer)
{
    Inboxes *inboxes = timer->data;
    for (unsigned i = 0; i < inboxes->started->len; i++)
        inbox_tick(inboxes->started->pdata[i]);
    if (!inboxes->stopping)
        begin_round(inboxes);
    else if (inboxes->in_round)
        db_interrupt(inboxes->round.db);
}

static void on_timer_closed(uv_handle_t *timer)
{
    Inboxes *inboxes = timer->data;
    g_clear_pointer(&inboxes->round.db, db_free);
    g_clear_pointer(&inboxes->new_config, config_unref);
    g_ptr_array_unref(inboxes->round.running);
    g_ptr_array_unref(inboxes->round.stopped);
    g_ptr_array_unref(inboxes->started);
    g_ptr_array_unref(inboxes->waiting);
    g_free(inboxes);
}

static void on_housekeeper_stopped(void *owner)
{
    Inboxes *inboxes = owner;
    *inboxes->stopping = NULL;
    uv_close((uv_handle_t *)&inboxes->timer, on_timer_closed);
}

Inboxes *inboxes_new(uv_loop_t *loop)
{
    static const WorkerHooks hooks = {.stopped = on_housekeeper_stopped};
    Inboxes *inboxes = g_new(Inboxes, 1);
    *inboxes = (Inboxes){
        .round = {.job = {.run = run_round, .done = end_round},
                  .running = g_ptr_array_new(),
                  .stopped = g_ptr_array_new()},
        .timer.data = inboxes,
        .started = g_ptr_array_new_with_free_func((GDestroyNotify)inbox_free),
        .waiting = g_ptr_array_new_with_free_func((GDestroyNotify)inbox_free),
    };
    uv_timer_init(loop, &inboxes->timer);
    uv_timer_start(&inboxes->timer, on_tick, TICK_MS, TICK_MS);
    inboxes->housekeeper = worker_start(loop, "inboxes", &hooks, inboxes);
    return inboxes;
}

static gboolean are_equal(const void *inbox, const void *other)
{
    return inbox_equal(inbox, other);
}

static const Binding *binding_of(const Setup *setup, const Section *section)
{
    for (unsigned i = 0; i < setup->inboxes->len; i++) {
        if (((const Binding *)setup->inboxes->pdata[i])->section == section)
            return setup->inboxes->pdata[i];
    }
    return NULL;
}

void inboxes_apply(Inboxes *inboxes, const Setup *setup)
{
    Config *config = setup->config;
    g_clear_pointer(&inboxes->new_config, config_unref);
    inboxes->new_config = config_ref(config);
    g_ptr_array_set_size(inboxes->waiting, 0);
    for (unsigned i = 0; i < config->inboxes->len; i++) {
        const Section *section = config->inboxes->pdata[i];
        g_ptr_array_add(inboxes->waiting, inbox_new(config, section, binding_of(setup, section)));
    }
    for (unsigned i = 0; i < inboxes->started->len; i++) {
        Inbox *inbox = inboxes->started->pdata[i];
        unsigned twin;
        if (!inbox_is_stopping(inbox) && !inbox_has_stopped(inbox) &&
            g_ptr_array_find_with_equal_func(inboxes->waiting, inbox, are_equal, &twin))
            g_ptr_array_remove_index(inboxes->waiting, twin);
        else
            inbox_stop(inbox);
    }
    advance(inboxes);
}

void inboxes_stop(Inboxes **slot)
{
    Inboxes *inboxes = *slot;
    if (!inboxes || inboxes->stopping)
        return;
    inboxes->stopping = slot;
    uv_timer_again(&inboxes->timer); /* A whole tick for the last round. */
    g_ptr_array_set_size(inboxes->waiting, 0);
    for (unsigned i = 0; i < inboxes->started->len; i++)
        inbox_stop(inboxes->started->pdata[i]);
    advance(inboxes);
}
