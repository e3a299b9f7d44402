#include "daemon/drain.h"

#include "daemon/transport.h"
#include "store/sql_text.h"

#define SHORTEST_REST (50 * MILLISECOND)

typedef struct {
    Part part;
    Pipeline *pipeline;
    DbJob job;
    bool has_work, left_over;
    Micros due;
} Drain;

static bool run(void *owner, Db *db, GError **error)
{
    Drain *drain = owner;
    const GPtrArray *feeds = drain->pipeline->feeds, *outboxes = drain->pipeline->setup->outboxes;
    /* This comes first, so that an event written between the two questions is not mistaken for a stuck one. */
    drain->has_work = drain->left_over = false;
    for (unsigned i = 0; i < outboxes->len && !drain->left_over; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        g_autofree char *sql = sql_fill("SELECT max({seq}) FROM {table} e WHERE {pending}", outbox->fragments, NULL);
        g_autoptr(PGresult) row = db_query(db, sql, NULL, error);
        if (!row)
            return false;
        drain->left_over = result_text(row, 0, 0) != NULL;
    }
    for (unsigned i = 0; i < feeds->len && drain->left_over && !drain->has_work; i++) {
        if (!source_has_work(db, ((Feed *)feeds->pdata[i])->source, &drain->has_work, error))
            return false;
    }
    return true;
}

static void on_answer(void *owner, const GError *error)
{
    Drain *drain = owner;
    Pipeline *pipeline = drain->pipeline;
    drain->due = clock_now() + MAX(5 * drain->job.duration, SHORTEST_REST);
    if (error)
        pipeline_on_database_error(pipeline, NULL, error);
    bool is_stuck = !error && drain->left_over && !drain->has_work;
    /* Twice in a row: the last event may have been delivered between the two questions. */
    if (!error && (!drain->left_over || (is_stuck && pipeline->left_over)))
        pipeline->drained = true;
    pipeline->left_over = is_stuck;
}

static Micros step(Part *part, Micros now)
{
    Drain *drain = (Drain *)part;
    if (drain->job.is_out || drain->pipeline->drained || !pipeline_is_idle(drain->pipeline))
        return NEVER;
    if (now < drain->due)
        return drain->due;
    db_worker_submit(drain->pipeline->chores, &drain->job);
    return NEVER;
}

static void drain_free(Part *part)
{
    g_free(part);
}

Part *drain_start(Pipeline *pipeline)
{
    static const PartType type = {.step = step, .free = drain_free};
    Drain *drain = g_new(Drain, 1);
    *drain = (Drain){.part = {&type}, .pipeline = pipeline, .job = {.run = run, .done = on_answer, .owner = drain}};
    return &drain->part;
}
