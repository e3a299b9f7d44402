#include "store/quarantine.h"

#include "store/sql_text.h"

enum {
    MESSAGES_A_STEP = 2000
};

static char *fill(const Desk *desk, const char *sql, const Selection *selection)
{
    static const SelectionColumns columns = {.id = "m.message_id",
                                             .topic = "('inbox:' || m.inbox)",
                                             .key = "m.key",
                                             .time = "m.quarantined_at",
                                             .failure_class = "'" QUARANTINE_CLASS "'",
                                             .transport = "NULL"};
    g_autofree char *filters = selection_condition(selection, desk->config, &columns);
    g_autofree char *inbox = selection->inbox ? sql_quote(selection->inbox) : g_strdup("m.inbox");
    g_autofree char *chosen = g_strdup_printf("%s AND m.inbox = %s", selection->outbox ? "false" : filters, inbox);
    return sql_fill(sql, NULL, "chosen", chosen, NULL);
}

bool quarantine_list(const Desk *desk, const Selection *selection, RowSink sink, void *owner, GError **error)
{
    g_autofree char *sql = fill(desk, sql_operator_quarantined, selection);
    return desk_stream(desk, "SET LOCAL enable_nestloop = off", sql, sink, owner, error);
}

PGresult *quarantine_count(const Desk *desk, const Selection *selection, GError **error)
{
    g_autofree char *sql = fill(desk, sql_operator_count_quarantined, selection);
    return db_query(desk->db, sql, TEXT_PARAMS(selection->ids ? "t" : "f"), error);
}

bool quarantine_release(const Desk *desk, const Selection *selection, const Correction *correction,
                        DeadLetterWalk *walk, GError **error)
{
    if (correction && correction->new_id)
        return fail(error, ERROR_USAGE, "a received message keeps its id, which marks its copies; leave out --new-id");
    GBytes *payload = correction ? correction->payload : NULL;
    g_autofree char *headers = correction && correction->headers ? json_dumps(correction->headers, 0) : NULL;
    size_t size = payload ? g_bytes_get_size(payload) : 0;
    g_auto(Params) params = {0};
    params_add_int(&params, MESSAGES_A_STEP);
    params_add_text(&params, desk->actor);
    params_add_text(&params, walk->action == DEAD_LETTER_REPLAY ? "replay" : "discard");
    params_add_bytes(&params, size ? g_bytes_get_data(payload, NULL) : payload ? "" : NULL, size);
    params_add_text(&params, headers);

    g_autofree char *sql = fill(desk, sql_operator_release_quarantined, selection);
    for (int64_t released = 1; released > 0;) {
        g_autoptr(PGresult) row = db_query(desk->db, sql, &params, error);
        if (!row)
            return false;
        released = result_int(row, 0, 0, 0);
        walk->done += released;
    }
    return true;
}
