#include "daemon/upkeep.h"

#include "daemon/chore.h"
#include "store/sql_text.h"

#define LONGEST_REST (3600 * SECOND)

typedef struct {
    Chore chore;
    const Outbox *outbox;
    Micros rest_between_walks; /* At least. */
    Micros walk_took;          /* Of the steps that found nothing. */
    int64_t page, rows_changed;
} Upkeep;

/* One relay is enough: the one with the first lane. */
static bool may_start(void *owner, Micros now G_GNUC_UNUSED)
{
    const Pipeline *pipeline = ((Chore *)owner)->pipeline;
    return pipeline->draining || (pipeline->mandate->lanes & 1);
}

static bool renumber(void *owner, Db *db, GError **error)
{
    Upkeep *upkeep = owner;
    g_autofree char *sql = sql_fill(sql_adopted_renumber, upkeep->outbox->fragments, NULL);
    g_autoptr(PGresult) result = db_query(db, sql, NULL, error);
    upkeep->rows_changed = result ? g_ascii_strtoll(PQcmdTuples(result), NULL, 10) : 0;
    return result || outbox_explain_failure(upkeep->outbox, error);
}

static bool clean_up(void *owner, Db *db, GError **error)
{
    Upkeep *upkeep = owner;
    g_autofree char *sql = sql_fill(sql_adopted_cleanup, upkeep->outbox->fragments, NULL);
    g_auto(Params) params = {0};
    params_add_int(&params, upkeep->page);
    g_autoptr(PGresult) row = db_query(db, sql, &params, error);
    if (!row)
        return outbox_explain_failure(upkeep->outbox, error);
    upkeep->page = result_int(row, 0, 0, 0);
    upkeep->rows_changed = result_int(row, 0, 1, 0);
    return true;
}

/* It takes half of its connection's time while it finds work, and about a hundredth while it finds none. */
static Micros on_done(void *owner, bool succeeded, Micros took)
{
    Upkeep *upkeep = owner;
    if (!succeeded || upkeep->page == 0)
        upkeep->chore.delays_drain = false;
    if (!succeeded)
        return upkeep->rest_between_walks;
    if (!upkeep->rows_changed)
        upkeep->walk_took += took;
    if (upkeep->page > 0)
        return upkeep->rows_changed ? took : 4 * took;
    if (upkeep->rows_changed && upkeep->chore.type->run == renumber)
        return took;
    Micros rest = chore_long_rest(&upkeep->chore, upkeep->walk_took);
    upkeep->walk_took = 0;
    return CLAMP(rest, upkeep->rest_between_walks, LONGEST_REST);
}

static void add_upkeep(Pipeline *pipeline, const Outbox *outbox, const ChoreType *type, Micros rest_between_walks)
{
    Upkeep *upkeep = chore_add(pipeline, type, sizeof *upkeep);
    upkeep->chore.delays_drain = true; /* Where only drains ever run, each makes one walk. */
    upkeep->outbox = outbox;
    upkeep->rest_between_walks = rest_between_walks;
}

void upkeep_start(Pipeline *pipeline)
{
    static const ChoreType renumbering = {may_start, renumber, on_done}, cleaning = {may_start, clean_up, on_done};
    const GPtrArray *outboxes = pipeline->setup->outboxes;
    for (unsigned i = 0; i < outboxes->len; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        if (outbox_fragment(outbox, "set_number"))
            add_upkeep(pipeline, outbox, &renumbering, SECOND);
        if (outbox_fragment(outbox, "expired")) {
            Micros keep = section_number(outbox->section, "keep_delivered") * MILLISECOND;
            add_upkeep(pipeline, outbox, &cleaning, CLAMP(keep / 100, SECOND, LONGEST_REST));
        }
    }
}
