#include "daemon/drain.h"

#include "daemon/chore.h"
#include "daemon/transport.h"
#include "store/sql_text.h"

#define SHORTEST_REST (50 * MILLISECOND)

typedef struct {
    Chore chore;
    bool has_work, left_over;
} Drain;

static bool may_start(void *owner, Micros now G_GNUC_UNUSED)
{
    const Pipeline *pipeline = ((Chore *)owner)->pipeline;
    return !pipeline->drained && pipeline_is_idle(pipeline) && !pipeline_has_stopped_outbox(pipeline);
}

static bool run(void *owner, Db *db, GError **error)
{
    Drain *drain = owner;
    const GPtrArray *feeds = drain->chore.pipeline->feeds, *outboxes = drain->chore.pipeline->setup->outboxes;
    /* This comes first, so that an event written between the two questions is not mistaken for a stuck one. */
    drain->has_work = drain->left_over = false;
    for (unsigned i = 0; i < outboxes->len && !drain->left_over; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        g_autofree char *sql = sql_fill("SELECT max({seq}) FROM {table} e WHERE {pending}", outbox->fragments, NULL);
        g_autoptr(PGresult) row = db_query(db, sql, NULL, error);
        if (!row)
            return outbox_explain_failure(outbox, error);
        drain->left_over = result_text(row, 0, 0) != NULL;
    }
    for (unsigned i = 0; i < feeds->len && drain->left_over && !drain->has_work; i++) {
        if (!source_has_work(db, ((Feed *)feeds->pdata[i])->source, &drain->has_work, error))
            return false;
    }
    return true;
}

static Micros on_answer(void *owner, bool succeeded, Micros took)
{
    const Drain *drain = owner;
    Pipeline *pipeline = drain->chore.pipeline;
    bool is_stuck = succeeded && drain->left_over && !drain->has_work;
    /* Twice in a row: the last event may have been delivered between the two questions. */
    if (succeeded && (!drain->left_over || (is_stuck && pipeline->left_over)))
        pipeline->drained = true;
    pipeline->left_over = is_stuck;
    return MAX(5 * took, SHORTEST_REST);
}

void drain_start(Pipeline *pipeline)
{
    static const ChoreType type = {may_start, run, on_answer};
    chore_add(pipeline, &type, sizeof(Drain));
}
