#include "store/source.h"

#include "store/routing.h"
#include "store/sql_text.h"

Source *source_new(Outbox *outbox, const Config *config, const TransportConfig *transport, const Policy *policy)
{
    GHashTable *fragments = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    GHashTableIter inherited;
    g_hash_table_iter_init(&inherited, outbox->fragments);
    for (void *name, *sql; g_hash_table_iter_next(&inherited, &name, &sql);)
        g_hash_table_insert(fragments, name, g_strdup(sql));
    g_hash_table_insert(fragments, "transport", sql_quote(transport->section->name));
    g_hash_table_insert(fragments, "routed", routing_condition(config, transport, outbox_fragment(outbox, "topic")));
    g_hash_table_insert(fragments, "parked_routed", routing_condition(config, transport, "p.topic"));
    g_hash_table_insert(fragments, "holder_routed", routing_condition(config, transport, "h.topic"));
    g_hash_table_insert(fragments, "looks_up", g_strdup(policy->on_unknown == UNKNOWN_LOOK_UP ? "true" : "false"));
    g_hash_table_insert(fragments, "not_parked", sql_fill(sql_not_parked, fragments, NULL));

    const char *reply_inbox = section_text(transport->section, "reply_inbox");
    Source *source = g_new(Source, 1);
    *source = (Source){.outbox = outbox_ref(outbox),
                       .policy = policy,
                       .keeps_delivered = section_number(transport->section, "keep_delivered") > 0,
                       .reply_inbox = reply_inbox && *reply_inbox ? reply_inbox : NULL,
                       .fragments = fragments};
    return source;
}

void source_free(Source *source)
{
    outbox_unref(source->outbox);
    g_hash_table_unref(source->fragments);
    g_free(source);
}

char *source_in_lanes(const char *lane, Lanes lanes)
{
    if (lanes == ALL_LANES)
        return g_strdup("true");
    return g_strdup_printf("('%" G_GINT64_FORMAT "'::bigint >> %s) & 1 = 1", (int64_t)lanes, lane);
}

char *source_readable(const Source *source, Lanes lanes, bool any_parked)
{
    g_autofree char *in_lanes = source_in_lanes(outbox_fragment(source->outbox, "lane"), lanes);
    /* CASE keeps the planner away from the application's other indexes, and the cheap tests first. */
    return sql_fill(any_parked
                        ? "({pending} AND CASE WHEN {numbered} AND {routed} AND {in_lanes} THEN {not_parked} END)"
                        : "({pending} AND CASE WHEN {numbered} AND {routed} AND {in_lanes} THEN true END)",
                    source->fragments, "in_lanes", in_lanes, NULL);
}

bool source_sweep(Db *db, const Source *source, Sweep *sweep, GError **error)
{
    g_autofree char *readable = source_readable(source, sweep->lanes, true);
    g_autofree char *sql = sql_fill(sql_sweep, source->fragments, "readable", readable, NULL);
    g_auto(Params) params = {0};
    params_add_int(&params, sweep->at);
    params_add_int(&params, sweep->through);
    params_add_int(&params, sweep->parked_at);
    g_autoptr(PGresult) row = db_query(db, sql, &params, error);
    if (!row)
        return outbox_explain_failure(source->outbox, error);
    sweep->stray = result_int(row, 0, 0, SEQ_END);
    sweep->at = result_int(row, 0, 1, SEQ_START);
    sweep->parked_at = result_int(row, 0, 2, SEQ_START);
    const char *unsettled = result_text(row, 0, 3);
    g_autofree char *retry = unsettled ? sql_fill(sql_retry_unsettled, source->fragments, NULL) : NULL;
    return !retry || db_execute(db, retry, TEXT_PARAMS(unsettled), error);
}

bool source_has_work(Db *db, const Source *source, bool *has_work, GError **error)
{
    g_autofree char *sql = sql_fill(sql_has_work, source->fragments, NULL);
    g_autoptr(PGresult) row = db_query(db, sql, NULL, error);
    *has_work = !row || result_bool(row, 0, 0);
    return row || outbox_explain_failure(source->outbox, error);
}
