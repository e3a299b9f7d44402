#include "daemon/upkeep.h"

#include "store/sql_text.h"

#define LONGEST_REST (3600 * SECOND)

typedef struct {
    Part part;
    Pipeline *pipeline;
    const Outbox *outbox;
    DbJob job;
    char *sql;
    Micros due;
    Micros rest_between_walks; /* At least. */
    bool has_walked;
    /* The job's: */
    int64_t page, rows_changed;
    Micros walk_took;
} Chore;

static bool renumber(void *owner, Db *db, GError **error)
{
    Chore *chore = owner;
    g_autoptr(PGresult) result = db_query(db, chore->sql, NULL, error);
    chore->rows_changed = result ? g_ascii_strtoll(PQcmdTuples(result), NULL, 10) : 0;
    return result || outbox_explain_failure(chore->outbox, error);
}

static bool clean_up(void *owner, Db *db, GError **error)
{
    Chore *chore = owner;
    g_auto(Params) params = {0};
    params_add_int(&params, chore->page);
    g_autoptr(PGresult) row = db_query(db, chore->sql, &params, error);
    if (!row)
        return outbox_explain_failure(chore->outbox, error);
    chore->page = result_int(row, 0, 0, 0);
    chore->rows_changed = result_int(row, 0, 1, 0);
    return true;
}

/* A chore takes half of its connection's time while it finds work, and about a hundredth while it finds none. */
static Micros rest(Chore *chore)
{
    Micros took = chore->job.duration;
    if (!chore->rows_changed)
        chore->walk_took += took;
    if (chore->page > 0)
        return chore->rows_changed ? took : 4 * took;
    Micros walk_took = chore->walk_took;
    chore->walk_took = 0;
    if (chore->rows_changed && chore->job.run == renumber)
        return took;
    return CLAMP(100 * walk_took, chore->rest_between_walks, LONGEST_REST);
}

static void on_done(void *owner, const GError *error)
{
    Chore *chore = owner;
    chore->due = clock_now() + (error ? chore->rest_between_walks : rest(chore));
    chore->has_walked |= error || chore->page == 0;
    if (error)
        pipeline_on_database_error(chore->pipeline, NULL, error);
}

static Micros step(Part *part, Micros now)
{
    Chore *chore = (Chore *)part;
    /* One relay is enough: the one with the first lane. */
    if (chore->job.is_out || !(chore->pipeline->draining || (chore->pipeline->mandate->lanes & 1)))
        return NEVER;
    if (now < chore->due)
        return chore->due;
    db_worker_submit(chore->pipeline->chores, &chore->job);
    return NEVER;
}

/* Where only drains ever run, each makes one walk. */
static bool is_idle(const Part *part)
{
    return ((const Chore *)part)->has_walked;
}

static void chore_free(Part *part)
{
    g_free(((Chore *)part)->sql);
    g_free(part);
}

static void add_chore(Pipeline *pipeline, const Outbox *outbox, const char *sql, DbJob job, Micros rest_between_walks)
{
    static const PartType type = {.step = step, .is_idle = is_idle, .free = chore_free};
    Chore *chore = g_new(Chore, 1);
    job.done = on_done;
    job.owner = chore;
    *chore = (Chore){{&type},
                     pipeline,
                     outbox,
                     job,
                     sql_fill(sql, outbox->fragments, NULL),
                     .rest_between_walks = rest_between_walks};
    g_ptr_array_add(pipeline->parts, chore);
}

void upkeep_start(Pipeline *pipeline)
{
    const GPtrArray *outboxes = pipeline->setup->outboxes;
    for (unsigned i = 0; i < outboxes->len; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        if (outbox_fragment(outbox, "set_number"))
            add_chore(pipeline, outbox, sql_adopted_renumber, (DbJob){.run = renumber}, SECOND);
        if (outbox_fragment(outbox, "expired")) {
            Micros keep = section_number(outbox->section, "keep_delivered") * MILLISECOND;
            add_chore(pipeline, outbox, sql_adopted_cleanup, (DbJob){.run = clean_up},
                      CLAMP(keep / 100, SECOND, LONGEST_REST));
        }
    }
}
