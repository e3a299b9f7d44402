#include "daemon/sweeper.h"

#define SHORTEST_REST SECOND
#define LONGEST_REST (60 * SECOND)

typedef struct {
    Part part;
    Pipeline *pipeline;
    Feed *feed;
    DbJob job;
    Sweep sweep;
    Micros due;
} Sweeper;

static bool run(void *owner, Db *db, GError **error)
{
    Sweeper *sweeper = owner;
    return source_sweep(db, sweeper->feed->source, &sweeper->sweep, error);
}

static void on_swept(void *owner, const GError *error)
{
    Sweeper *sweeper = owner;
    sweeper->due = clock_now() + CLAMP(100 * sweeper->job.duration, SHORTEST_REST, LONGEST_REST);
    if (error)
        pipeline_on_database_error(sweeper->pipeline, NULL, error);
    else if (sweeper->sweep.stray != SEQ_END)
        route_rewind(sweeper->feed->route, sweeper->sweep.stray - 1);
}

static Micros step(Part *part, Micros now)
{
    Sweeper *sweeper = (Sweeper *)part;
    const Route *route = sweeper->feed->route;
    if (sweeper->job.is_out || !route->lanes)
        return NEVER;
    /* During a backlog it would only walk over the rows just deleted, and slow the drain. */
    Micros due = sweeper->due + (route->more_pending ? LONGEST_REST : 0);
    if (now < due)
        return due;
    sweeper->sweep.lanes = route->lanes;
    sweeper->sweep.through = route_done_through(route);
    db_worker_submit(sweeper->pipeline->chores, &sweeper->job);
    return NEVER;
}

static void sweeper_free(Part *part)
{
    g_free(part);
}

Part *sweeper_start(Pipeline *pipeline, Feed *feed)
{
    static const PartType type = {.step = step, .free = sweeper_free};
    Sweeper *sweeper = g_new(Sweeper, 1);
    *sweeper = (Sweeper){{&type},
                         pipeline,
                         feed,
                         {.run = run, .done = on_swept, .owner = sweeper},
                         .sweep = {.at = SEQ_START, .parked_at = SEQ_START},
                         .due = clock_now()};
    return &sweeper->part;
}
