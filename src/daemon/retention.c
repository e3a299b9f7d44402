#include "daemon/retention.h"

#include "config/units.h"
#include "store/expiry.h"

#define SHORTEST_REST SECOND
#define LONGEST_REST (60 * SECOND)

typedef bool (*Expire)(const Desk *desk, const TransportConfig *transport, bool *more, GError **error);

typedef struct {
    Part part;
    Pipeline *pipeline;
    const TransportConfig *transport;
    Expire expire;
    Micros rest;
    DbJob job;
    Micros due;
    bool more, has_caught_up;
} Retention;

static bool run(void *owner, Db *db, GError **error)
{
    Retention *retention = owner;
    const Setup *setup = retention->pipeline->setup;
    Desk desk = {db, setup->config, setup->outboxes, "retention"};
    return retention->expire(&desk, retention->transport, &retention->more, error);
}

/* Even with work left, it leaves the database half of the time. */
static void on_expired(void *owner, const GError *error)
{
    Retention *retention = owner;
    Micros took = retention->job.duration;
    bool more = !error && retention->more;
    retention->has_caught_up |= !more;
    retention->due = clock_now() + (more ? took : MIN(MAX(retention->rest, 20 * took), LONGEST_REST));
    if (error)
        pipeline_on_database_error(retention->pipeline, NULL, error);
}

static Micros step(Part *part, Micros now)
{
    Retention *retention = (Retention *)part;
    if (!retention->job.is_out && now >= retention->due)
        db_worker_submit(retention->pipeline->chores, &retention->job);
    return retention->job.is_out ? NEVER : retention->due;
}

/* Where only drains ever run, they must keep the limits too. */
static bool is_idle(const Part *part)
{
    return ((const Retention *)part)->has_caught_up;
}

static void retention_free(Part *part)
{
    g_free(part);
}

/* Only a limit that is written down deletes: a relay started from a shorter file must not empty an archive. */
static void add_limit(Pipeline *pipeline, const TransportConfig *transport, const char *key, Expire expire)
{
    static const PartType type = {.step = step, .is_idle = is_idle, .free = retention_free};
    int64_t keep_ms = section_number(transport->section, key);
    if (!section_find(transport->section, key) || keep_ms >= FOREVER_MS)
        return;
    Retention *retention = g_new(Retention, 1);
    *retention = (Retention){{&type},
                             pipeline,
                             transport,
                             expire,
                             MAX(keep_ms * MILLISECOND / 10, SHORTEST_REST),
                             .job = {.run = run, .done = on_expired, .owner = retention}};
    g_ptr_array_add(pipeline->parts, retention);
}

void retention_start(Pipeline *pipeline)
{
    const GPtrArray *transports = pipeline->setup->config->transports;
    for (unsigned i = 0; i < transports->len; i++) {
        add_limit(pipeline, transports->pdata[i], "keep_delivered", expire_delivered);
        add_limit(pipeline, transports->pdata[i], "dead_letter_retention", expire_dead_letters);
    }
}
