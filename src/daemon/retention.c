#include "daemon/retention.h"

#include "config/units.h"
#include "daemon/chore.h"
#include "store/expiry.h"

#define SHORTEST_REST SECOND
#define LONGEST_REST (60 * SECOND)

typedef bool (*Expire)(const Desk *desk, const TransportConfig *transport, bool *more, GError **error);

typedef struct {
    Chore chore;
    const TransportConfig *transport;
    Expire expire;
    Micros rest;
    bool more;
} Retention;

static bool run(void *owner, Db *db, GError **error)
{
    Retention *retention = owner;
    const Setup *setup = retention->chore.pipeline->setup;
    Desk desk = {db, setup->config, setup->outboxes, "retention"};
    return retention->expire(&desk, retention->transport, &retention->more, error);
}

/* Even with work left, it leaves the database half of the time. */
static Micros on_expired(void *owner, bool succeeded, Micros took)
{
    Retention *retention = owner;
    if (succeeded && retention->more)
        return took;
    retention->chore.delays_drain = false;
    return MIN(MAX(retention->rest, 20 * took), LONGEST_REST);
}

/* Only a limit that is written down deletes: a relay started from a shorter file must not empty an archive. */
static void add_limit(Pipeline *pipeline, const TransportConfig *transport, const char *key, Expire expire)
{
    static const ChoreType type = {.run = run, .done = on_expired};
    int64_t keep_ms = section_number(transport->section, key);
    if (!section_find(transport->section, key) || keep_ms >= FOREVER_MS)
        return;
    Retention *retention = chore_add(pipeline, &type, sizeof *retention);
    retention->chore.delays_drain = true; /* Where only drains ever run, they must keep the limits too. */
    retention->transport = transport;
    retention->expire = expire;
    retention->rest = MAX(keep_ms * MILLISECOND / 10, SHORTEST_REST);
}

void retention_start(Pipeline *pipeline)
{
    const GPtrArray *transports = pipeline->setup->config->transports;
    for (unsigned i = 0; i < transports->len; i++) {
        add_limit(pipeline, transports->pdata[i], "keep_delivered", expire_delivered);
        add_limit(pipeline, transports->pdata[i], "dead_letter_retention", expire_dead_letters);
    }
}
