#include "daemon/sweeper.h"

#include "daemon/chore.h"

#define SHORTEST_REST SECOND
#define LONGEST_REST (60 * SECOND)

typedef struct {
    Chore chore;
    Feed *feed;
    Sweep sweep;
} Sweeper;

static bool may_start(void *owner, Micros now)
{
    Sweeper *sweeper = owner;
    const Route *route = sweeper->feed->route;
    /* During a backlog it would only walk over the rows just deleted, and slow the drain. */
    if (!route->lanes || (route->more_pending && now < sweeper->chore.due + LONGEST_REST))
        return false;
    sweeper->sweep.lanes = route->lanes;
    sweeper->sweep.through = route_done_through(route);
    return true;
}

static bool run(void *owner, Db *db, GError **error)
{
    Sweeper *sweeper = owner;
    return source_sweep(db, sweeper->feed->source, &sweeper->sweep, error);
}

static Micros on_swept(void *owner, bool succeeded, Micros took)
{
    Sweeper *sweeper = owner;
    if (succeeded && sweeper->sweep.stray != SEQ_END)
        route_rewind(sweeper->feed->route, sweeper->sweep.stray - 1);
    Micros rest = chore_long_rest(&sweeper->chore, took);
    return CLAMP(rest, SHORTEST_REST, LONGEST_REST);
}

void sweeper_start(Pipeline *pipeline, Feed *feed)
{
    static const ChoreType type = {may_start, run, on_swept};
    Sweeper *sweeper = chore_add(pipeline, &type, sizeof *sweeper);
    sweeper->feed = feed;
    sweeper->sweep = (Sweep){.at = SEQ_START, .parked_at = SEQ_START};
}
