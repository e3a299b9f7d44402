#include "daemon/chore.h"

static void on_done(void *owner, const GError *error)
{
    Chore *chore = owner;
    if (error)
        pipeline_on_database_error(chore->pipeline, NULL, error);
    chore->due = clock_now() + chore->type->done(chore, !error, chore->job.duration);
}

static Micros step(Part *part, Micros now)
{
    Chore *chore = (Chore *)part;
    if (now < chore->due)
        return chore->due;
    if (!chore->job.is_out && (!chore->type->may_start || chore->type->may_start(chore, now)))
        db_worker_submit(chore->pipeline->chores, &chore->job);
    return NEVER;
}

static bool is_idle(const Part *part)
{
    return !((const Chore *)part)->delays_drain;
}

static void chore_free(Part *part)
{
    g_free(part);
}

void *chore_add(Pipeline *pipeline, const ChoreType *type, size_t size)
{
    static const PartType part_type = {.step = step, .is_idle = is_idle, .free = chore_free};
    Chore *chore = g_malloc0(size);
    *chore =
        (Chore){{&part_type}, pipeline, type, {.run = type->run, .done = on_done, .owner = chore}, .due = clock_now()};
    g_ptr_array_add(pipeline->parts, chore);
    return chore;
}

Micros chore_long_rest(Chore *chore, Micros cost)
{
    chore->usual_cost += (cost - chore->usual_cost) / 8;
    return 100 * chore->usual_cost;
}
