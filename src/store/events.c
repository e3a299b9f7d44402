#include "store/events.h"

#include "store/sql_text.h"

#define CONTENT                                                                                                        \
    ", 'headers', headers, 'response', outboxd.readable(response), 'payload', payload, "                               \
    "'payload_base64', translate(encode(payload_bytes, 'base64'), chr(10), '')"

static char *limit_sql(int limit)
{
    return limit > 0 ? g_strdup_printf("%d", limit) : g_strdup("ALL");
}

/* `whole` is event.sql, with only the outbox's fragments and {chosen} left to fill. */
static bool stream_outboxes(const Desk *desk, const Selection *selection, const char *whole, RowSink sink, void *owner,
                            GError **error)
{
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        g_autofree char *sql = desk_fill_for_events(desk, outbox, whole, selection);
        if (selection_has_outbox(selection, outbox) && !desk_stream(desk, NULL, sql, sink, owner, error))
            return false;
    }
    return true;
}

bool events_list(const Desk *desk, const Selection *selection, bool only_retrying, int limit, RowSink sink, void *owner,
                 GError **error)
{
    g_autofree char *most = limit_sql(limit);
    g_autofree char *whole = sql_fill(
        sql_operator_event, NULL, "content", "", "limit", most, "chosen",
        only_retrying ? "{pending} AND {chosen} AND {seq} = ANY (ARRAY(SELECT seq FROM outboxd.parked "
                        "WHERE outbox = {outbox} AND state = 'waiting' AND (class <> 'deferred' OR attempts > 0)))"
                      : "{pending} AND {chosen}",
        "shown", "p.state IS DISTINCT FROM 'dead'", NULL);
    return stream_outboxes(desk, selection, whole, sink, owner, error);
}

bool events_find(const Desk *desk, const Selection *selection, bool with_content, RowSink sink, void *owner,
                 GError **error)
{
    const char *content = with_content ? CONTENT : "";
    g_autofree char *whole =
        sql_fill(sql_operator_event, NULL, "content", content, "limit", "ALL", "shown", "true", NULL);
    g_autofree char *chosen = selection_condition(selection, desk->config, &delivered_columns);
    g_autofree char *kept = sql_fill(sql_operator_delivered, NULL, "content", content, "chosen", chosen, NULL);
    return stream_outboxes(desk, selection, whole, sink, owner, error) &&
           desk_stream(desk, NULL, kept, sink, owner, error);
}

bool events_history(const Desk *desk, const Selection *selection, int limit, RowSink sink, void *owner, GError **error)
{
    SelectionColumns columns = delivered_columns;
    columns.time = "at";
    g_autofree char *chosen = selection_condition(selection, desk->config, &columns);
    g_autofree char *most = limit_sql(limit);
    g_autofree char *sql = sql_fill(sql_operator_history, NULL, "chosen", chosen, "limit", most, NULL);
    return desk_stream(desk, NULL, sql, sink, owner, error);
}
