#include "store/orders.h"

#include "store/sql_text.h"

#define REFRESH "UPDATE outboxd.orders SET refreshes = refreshes + 1"

static bool record(const Desk *desk, const char *action, const Selection *about, const char *remark, GError **error)
{
    return db_execute(desk->db,
                      "INSERT INTO outboxd.action (actor, action, transport, topic, key, remark) "
                      "VALUES ($1, $2, $3, $4, $5, $6)",
                      TEXT_PARAMS(desk->actor, action, about->transport, about->topic, about->key, remark), error);
}

/* Adds the number that the statement returns to `*sum`. */
static bool add_up(const Desk *desk, const char *sql, const Params *params, int64_t *sum, GError **error)
{
    g_autoptr(PGresult) row = db_query(desk->db, sql, params, error);
    if (row)
        *sum += result_int(row, 0, 0, 0);
    return row != NULL;
}

/* What the statements need to know of each transport, as JSON. */
static char *transport_settings(const Config *config)
{
    g_autoptr(json_t) all = json_object();
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        json_object_set_new(all, transport->section->name,
                            json_pack("{sb ss? sI}", "continues", !transport->policy.dead_letter_holds_key,
                                      "reply_inbox", section_text(transport->section, "reply_inbox"), "timeout_ms",
                                      (json_int_t)(transport->policy.timeout / MILLISECOND)));
    }
    return json_dumps(all, 0);
}

bool order_pause(const Desk *desk, const char *transport, bool paused, bool *changed, GError **error)
{
    const char *sql = paused ? "INSERT INTO outboxd.transport AS t (name, paused_at) VALUES ($1, now()) ON CONFLICT "
                               "(name) DO UPDATE SET paused_at = now() WHERE t.paused_at IS NULL RETURNING 1"
                             : "UPDATE outboxd.transport SET paused_at = NULL "
                               "WHERE name = $1 AND paused_at IS NOT NULL RETURNING 1";
    g_autoptr(PGresult) rows =
        db_begin(desk->db, error) ? db_query(desk->db, sql, TEXT_PARAMS(transport), error) : NULL;
    *changed = rows && PQntuples(rows) > 0;
    Selection about = {.transport = (char *)transport};
    return rows && (!*changed || record(desk, paused ? "pause" : "resume", &about, NULL, error)) &&
           db_commit(desk->db, error);
}

bool order_skip(const Desk *desk, const Selection *selection, GError **error)
{
    g_autofree char *settings = transport_settings(desk->config);
    int outboxes = 0;
    if (!db_begin(desk->db, error))
        return false;
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        if (!selection_has_outbox(selection, outbox))
            continue;
        g_autofree char *sql = desk_fill_for_events(desk, outbox, sql_operator_skip, selection);
        g_autoptr(PGresult) skipped = db_query(desk->db, sql, TEXT_PARAMS(desk->actor, settings), error);
        if (!skipped)
            return false;
        outboxes += PQntuples(skipped) > 0;
    }
    if (outboxes == 1)
        return db_execute(desk->db, REFRESH, NULL, error) && db_commit(desk->db, error);
    db_disconnect(desk->db);
    const char *id = selection->ids[0];
    return outboxes ? fail(error, ERROR_USAGE, "several outboxes have an event %s; name one with --outbox", id)
                    : fail(error, ERROR_FAILED, "%s is not a waiting event; see `outboxd show %s`", id, id);
}

bool order_retry_now(const Desk *desk, const Selection *selection, int64_t *count, GError **error)
{
    g_autofree char *settings = transport_settings(desk->config);
    g_autofree char *chosen = selection_condition(selection, desk->config, &parked_columns);
    *count = 0;
    bool succeeded = db_begin(desk->db, error);
    for (unsigned i = 0; succeeded && i < desk->outboxes->len; i++) {
        g_autofree char *sql = desk_fill(desk, desk->outboxes->pdata[i], sql_operator_retry_now, chosen);
        succeeded = add_up(desk, sql, TEXT_PARAMS(settings), count, error);
    }
    return succeeded && record(desk, "retry-now", selection, NULL, error) &&
           db_execute(desk->db, REFRESH ", retries = retries + 1", NULL, error) && db_commit(desk->db, error);
}

bool order_resend(const Desk *desk, const Selection *selection, bool dry_run, int64_t *count, GError **error)
{
    g_autofree char *chosen = selection_condition(selection, desk->config, &delivered_columns);
    g_autofree char *sql = sql_fill(sql_operator_resend, NULL, "chosen", chosen, NULL);
    *count = 0;
    if (!db_begin(desk->db, error) || !add_up(desk, sql, TEXT_PARAMS(dry_run ? "t" : "f"), count, error))
        return false;
    g_autofree char *remark = g_strdup_printf("events: %lld", (long long)*count);
    return (dry_run || *count == 0 || record(desk, "resend", selection, remark, error)) && db_commit(desk->db, error);
}

/* Outboxes go first: an event that is being settled has then either gone, or is in the other tables for us to see. */
bool order_erase(const Desk *desk, const char *key, Erasure *erasure, GError **error)
{
    *erasure = (Erasure){0};
    bool succeeded = db_begin(desk->db, error);
    for (unsigned i = 0; succeeded && i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        g_autofree char *sql = desk_fill(desk, outbox, sql_operator_erase, NULL);
        succeeded = add_up(desk, sql, TEXT_PARAMS(key, outbox->section ? "f" : "t"),
                           outbox->section ? &erasure->left_in_adopted : &erasure->undelivered, error);
    }
    return succeeded &&
           add_up(desk,
                  "WITH gone AS (DELETE FROM outboxd.delivered WHERE key = $1 RETURNING 1) SELECT count(*) FROM gone",
                  TEXT_PARAMS(key), &erasure->delivered, error) &&
           add_up(desk, "SELECT outboxd.inbox_erase($1) WHERE outboxd.use_roles_search_path()", TEXT_PARAMS(key),
                  &erasure->received, error) &&
           record(desk, "erase", &(Selection){.key = (char *)key}, NULL, error) &&
           db_execute(desk->db, REFRESH, NULL, error) && db_commit(desk->db, error);
}
