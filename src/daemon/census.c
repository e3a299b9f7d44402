#include "daemon/census.h"

#include "store/status.h"

#define LONGEST_REST (10 * SECOND)

typedef struct {
    Part part;
    Pipeline *pipeline;
    DbWorker *worker;
    DbJob job;
    json_t *status;
} Census;

static bool run(void *owner, Db *db, GError **error)
{
    Census *census = owner;
    const Setup *setup = census->pipeline->setup;
    census->status = status_read(&(Desk){db, setup->config, setup->outboxes, NULL}, error);
    return census->status != NULL;
}

/* However many scrape, readings take at most a tenth of one connection's time. A slow one means a large backlog, whose
 * drain needs the database most, so the rest grows with the square: 0.1 s after 10 ms, and 10 s after 100 ms. */
static Micros rest_after(Micros took)
{
    return MIN(took * MAX(took / MILLISECOND, 9), LONGEST_REST);
}

static void on_read(void *owner, const GError *error)
{
    Census *census = owner;
    Meters *meters = census->pipeline->meters;
    if (error && census->pipeline->stopping)
        return; /* The next pipeline's census answers. */
    if (error)
        log_warning(NULL, "metrics lack the database's figures: %s", error->message);
    json_decref(meters->status);
    meters->status = g_steal_pointer(&census->status);
    meters->status_good_until = clock_now() + (error ? SECOND : rest_after(census->job.duration));
    meters->status_wanted = false;
}

static Micros step(Part *part, Micros now G_GNUC_UNUSED)
{
    Census *census = (Census *)part;
    if (census->pipeline->meters->status_wanted && !census->job.is_out)
        db_worker_submit(census->worker, &census->job);
    return NEVER;
}

static void stop(Part *part)
{
    db_worker_stop(((Census *)part)->worker);
}

static void census_free(Part *part)
{
    g_free(part);
}

Part *census_start(Pipeline *pipeline)
{
    static const PartType type = {.step = step, .stop = stop, .free = census_free};
    Census *census = g_new(Census, 1);
    *census = (Census){{&type},
                       pipeline,
                       pipeline_start_db_worker(pipeline, "metrics"),
                       .job = {.run = run, .done = on_read, .owner = census}};
    return &census->part;
}
