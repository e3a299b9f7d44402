#include "daemon/census.h"

#include "store/status.h"

/* However many scrape, the database spends at most a tenth of one connection's time on them. */
#define REST_FACTOR 9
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
    meters->status_good_until = clock_now() + (error ? SECOND : MIN(REST_FACTOR * census->job.duration, LONGEST_REST));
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
