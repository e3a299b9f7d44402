#include "store/status.h"

#include "store/sql_text.h"

/* See census.sql. */
#define MOST_COUNTED_EXACTLY "50000"
#define COUNTED_AT_EACH_END "2000"
#define PAGES_SAMPLED "300"

static json_t *counts_new(void)
{
    return json_pack("{si si si si si sf sf}", "pending", 0, "unsettled", 0, "retrying", 0, "held", 0, "dead_letters",
                     0, "oldest_pending_seconds", 0.0, "oldest_dead_letter_seconds", 0.0);
}

static json_t *counts_by_transport_new(const Config *config)
{
    json_t *counts = counts_new(), *transports = json_object();
    for (unsigned i = 0; i < config->transports->len; i++)
        json_object_set_new(transports, ((TransportConfig *)config->transports->pdata[i])->section->name, counts_new());
    json_object_set_new(counts, "unrouted", json_integer(0));
    json_object_set_new(counts, "transports", transports);
    return counts;
}

static void add_count(json_t *object, const char *name, json_int_t more)
{
    json_object_set_new(object, name, json_integer(member_count(object, name) + more));
}

static void add_number(json_t *object, const char *name, double more)
{
    json_object_set_new(object, name, json_real(member_number(object, name) + more));
}

static void keep_greater(json_t *object, const char *name, double number)
{
    json_object_set_new(object, name, json_real(MAX(member_number(object, name), number)));
}

static void add_census_row(json_t *counts, const PGresult *census, int row)
{
    static const struct {
        const char *state, *count, *age;
    } members[] = {{"pending", "pending", "oldest_pending_seconds"},
                   {"waiting", "retrying", NULL},
                   {"held", "held", NULL},
                   {"unsettled", "unsettled", NULL},
                   {"unrouted", "unrouted", NULL},
                   {"dead", "dead_letters", "oldest_dead_letter_seconds"}};
    for (size_t i = 0; counts && i < G_N_ELEMENTS(members); i++) {
        if (!g_str_equal(members[i].state, result_text(census, row, 1)))
            continue;
        add_count(counts, members[i].count, result_int(census, row, 2, 0));
        if (members[i].age)
            keep_greater(counts, members[i].age, g_ascii_strtod(PQgetvalue(census, row, 3), NULL));
    }
}

static bool count_outbox(const Desk *desk, const Outbox *outbox, json_t *status, GError **error)
{
    g_autofree char *whole = sql_fill(sql_operator_census, NULL, "counted",
                                      "{seq} AS seq, {topic} AS topic, "
                                      "greatest({created_at}, {scheduled_at}) AS created_at, "
                                      "{transport_name} AS transport, {state} AS state",
                                      NULL);
    g_autofree char *sql = desk_fill(desk, outbox, whole, NULL);
    g_autoptr(PGresult) census =
        db_query(desk->db, sql, TEXT_PARAMS(MOST_COUNTED_EXACTLY, COUNTED_AT_EACH_END, PAGES_SAMPLED), error);
    if (!census)
        return false;
    json_t *own = counts_by_transport_new(desk->config);
    json_object_set_new(own, "table", json_string(outbox->table));
    json_object_set_new(own, "without_transport", counts_new()); /* Dead letters whose route is gone. */
    json_object_set_new(json_object_get(status, "outboxes"), outbox->name, own);
    for (int row = 0; row < PQntuples(census); row++) {
        json_t *totals[] = {status, own};
        for (size_t i = 0; i < G_N_ELEMENTS(totals); i++) {
            add_census_row(totals[i], census, row);
            add_census_row(json_object_get(json_object_get(totals[i], "transports"), PQgetvalue(census, row, 0)),
                           census, row);
        }
        if (!result_text(census, row, 0) && !g_str_equal(result_text(census, row, 1), "unrouted"))
            add_census_row(json_object_get(own, "without_transport"), census, row);
        g_autoptr(json_t) topics = result_json(census, row, 4);
        json_array_extend(json_object_get(status, "unrouted_topics"), topics);
        if (result_bool(census, row, 5))
            json_object_set_new(status, "estimated", json_true());
    }
    return true;
}

static bool read_counts(const Desk *desk, json_t *status, GError **error)
{
    /* An outbox is usually analysed while empty, so the planner is told how to read it. */
    if (!db_begin(desk->db, error) ||
        !db_script(desk->db,
                   "SET LOCAL enable_sort = off; SET LOCAL enable_seqscan = off; "
                   "SET LOCAL enable_bitmapscan = off; SET LOCAL max_parallel_workers_per_gather = 0",
                   error))
        return false;
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        if (!count_outbox(desk, desk->outboxes->pdata[i], status, error))
            return false;
    }
    return db_commit(desk->db, error);
}

static int breaker_rank(const json_t *transport)
{
    const char *breaker = member_text(transport, "breaker");
    return g_strcmp0(breaker, "open") == 0 ? 2 : g_strcmp0(breaker, "half-open") == 0;
}

/* Each relay has its own breaker: the worst one shows, and the latest error. */
static void merge_report(json_t *transport, json_t *reported)
{
    if (breaker_rank(reported) > breaker_rank(transport))
        json_object_set(transport, "breaker", json_object_get(reported, "breaker"));
    add_count(transport, "in_flight", member_count(reported, "in_flight"));
    add_number(transport, "delivered_per_second", member_number(reported, "delivered_per_second"));
    keep_greater(transport, "next_probe_seconds", member_number(reported, "next_probe_seconds"));
    keep_greater(transport, "throttled_seconds", member_number(reported, "throttled_seconds"));
    const char *ago = "last_error_seconds_ago";
    if (member_text(reported, "last_error") &&
        (!member_text(transport, "last_error") || member_number(reported, ago) < member_number(transport, ago))) {
        json_object_set(transport, "last_error", json_object_get(reported, "last_error"));
        json_object_set(transport, ago, json_object_get(reported, ago));
    }
}

static void describe_transports(json_t *status, const json_t *pauses)
{
    const json_t *relays = json_object_get(status, "relays");
    json_t *transport;
    const char *name;
    json_object_foreach (json_object_get(status, "transports"), name, transport) {
        json_object_update_new(transport, json_pack("{ss sb sn}", "breaker", "closed", "paused",
                                                    json_object_get(pauses, name) != NULL, "last_error"));
        json_object_set(transport, "paused_seconds", json_object_get(pauses, name));
        merge_report(transport, NULL);
        for (size_t i = 0; i < json_array_size(relays); i++)
            merge_report(transport, json_object_get(json_object_get(json_array_get(relays, i), "transports"), name));
        double rate = member_number(transport, "delivered_per_second"), pending = member_number(transport, "pending");
        json_object_set_new(transport, "seconds_to_empty",
                            rate > 0 ? json_integer((json_int_t)(pending / rate)) : json_null());
        add_number(status, "delivered_per_second", rate);
    }
}

static bool read_overview(const Desk *desk, json_t *status, GError **error)
{
    g_autoptr(PGresult) row = db_query(desk->db, sql_operator_overview, NULL, error);
    if (!row)
        return false;
    g_autoptr(json_t) overview = result_json(row, 0, 0);
    json_object_update(status, overview);
    json_object_del(status, "pauses");
    json_t *relay;
    size_t i;
    json_array_foreach (json_object_get(status, "relays"), i, relay) {
        json_object_update(relay, json_object_get(relay, "report"));
        json_object_del(relay, "report");
    }
    describe_transports(status, json_object_get(overview, "pauses"));
    return true;
}

json_t *status_read(const Desk *desk, GError **error)
{
    /* Each adds its members. */
    static bool (*const readers[])(const Desk *, json_t *, GError **) = {
        read_counts,
        read_overview,
    };
    g_autoptr(json_t) status = counts_by_transport_new(desk->config);
    json_object_update_new(status, json_pack("{sb sf s[] s{}}", "estimated", false, "delivered_per_second", 0.0,
                                             "unrouted_topics", "outboxes"));
    for (size_t i = 0; i < G_N_ELEMENTS(readers); i++) {
        if (!readers[i](desk, status, error))
            return NULL;
    }
    return g_steal_pointer(&status);
}

void status_blame_locks(Db *db, GError **error)
{
    if (!db || !error || !error_is(*error, ERROR_BUSY))
        return;
    g_autoptr(PGresult) lock = db_query(db, sql_operator_exclusive_lock, NULL, NULL);
    if (!lock || PQntuples(lock) == 0)
        return;
    g_autoptr(GError) cause = g_steal_pointer(error);
    fail(error, ERROR_FAILED,
         "%s; a transaction of role %s keeps everyone, relays too, from %s; have it ended, if need be with "
         "SELECT pg_terminate_backend(%s)",
         cause->message, PQgetvalue(lock, 0, 0), PQgetvalue(lock, 0, 1), PQgetvalue(lock, 0, 2));
}
