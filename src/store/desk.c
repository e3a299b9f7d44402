#include "store/desk.h"

#include "store/routing.h"
#include "store/sql_text.h"

const SelectionColumns parked_columns = {"p.event_id", "p.topic", "p.key", "p.parked_at", "p.class", NULL, NULL};
const SelectionColumns delivered_columns = {"id", "topic", "key", "delivered_at", NULL, "transport", NULL};

void selection_clear(Selection *selection)
{
    g_strfreev(selection->ids);
    g_free(selection->outbox);
    g_free(selection->transport);
    g_free(selection->inbox);
    g_free(selection->topic);
    g_free(selection->key);
    g_free(selection->failure_class);
    g_free(selection->since);
    g_free(selection->until);
}

static void require(GString *sql, const char *column, const char *comparison, const char *value)
{
    if (!value)
        return;
    g_autofree char *literal = sql_quote(value);
    g_string_append_printf(sql, " AND %s %s %s", column, comparison, literal);
}

static void require_age(GString *sql, const char *column, const char *comparison, int64_t age_ms)
{
    if (age_ms)
        g_string_append_printf(sql, " AND %s %s now() - %lld * interval '1ms'", column, comparison, (long long)age_ms);
}

/* An outbox's ids are compared as they are stored, which lets an adopted table's index find them. */
static void require_ids(GString *sql, const SelectionColumns *columns, char *const *ids)
{
    g_autoptr(GString) texts = g_string_new("NULL"), uuids = g_string_new("NULL");
    for (; *ids; ids++) {
        g_autofree char *literal = sql_quote(*ids);
        g_string_append_printf(texts, ", %s", literal);
        if (g_uuid_string_is_valid(*ids)) {
            g_string_append_printf(texts, ", %s::uuid::text", literal);
            g_string_append_printf(uuids, ", %s", literal);
        }
    }
    if (columns->uuid)
        g_string_append_printf(sql, " AND (%s IN (%s) AND %s IS NULL OR %s IN (%s))", columns->uuid, uuids->str,
                               columns->id, columns->id, texts->str);
    else
        g_string_append_printf(sql, " AND %s IN (%s)", columns->id, texts->str);
}

char *selection_condition(const Selection *selection, const Config *config, const SelectionColumns *columns)
{
    GString *sql = g_string_new("(true");
    if (selection->ids)
        require_ids(sql, columns, selection->ids);
    if (selection->topic) {
        g_autofree char *matches = routing_matches(columns->topic, selection->topic);
        g_string_append_printf(sql, " AND %s", matches);
    }
    g_autofree char *routed_to = routing_transport_name(config, columns->topic);
    require(sql, columns->transport ? columns->transport : routed_to, "=", selection->transport);
    require(sql, columns->key, "=", selection->key);
    require(sql, columns->failure_class, "=", selection->failure_class);
    require(sql, columns->time, ">=", selection->since);
    require(sql, columns->time, "<=", selection->until);
    require_age(sql, columns->time, ">=", selection->newer_than_ms);
    require_age(sql, columns->time, "<=", selection->older_than_ms);
    return g_string_free(g_string_append_c(sql, ')'), false);
}

bool selection_has_outbox(const Selection *selection, const Outbox *outbox)
{
    return !selection->inbox && (!selection->outbox || g_str_equal(selection->outbox, outbox->name));
}

char *desk_fill(const Desk *desk, const Outbox *outbox, const char *sql, const char *chosen)
{
    g_autofree char *name = sql_quote(outbox->name);
    g_autofree char *transport = routing_transport_name(desk->config, outbox_fragment(outbox, "topic"));
    g_autofree char *parked_transport = routing_transport_name(desk->config, "p.topic");
    g_autofree char *holder = sql_fill(sql_operator_holder, outbox->fragments, "transport_name", transport,
                                       "parked_transport", parked_transport, NULL);
    g_autofree char *state =
        sql_fill(sql_operator_state, outbox->fragments, "transport_name", transport, "holder", holder, NULL);
    return sql_fill(sql, outbox->fragments, "outbox_name", name, "transport_name", transport, "parked_transport",
                    parked_transport, "holder", holder, "state", state, "chosen", chosen, NULL);
}

char *desk_fill_for_events(const Desk *desk, const Outbox *outbox, const char *sql, const Selection *selection)
{
    SelectionColumns columns = {.id = outbox_fragment(outbox, "foreign_id"),
                                .uuid = outbox_fragment(outbox, "uuid"),
                                .topic = outbox_fragment(outbox, "topic"),
                                .key = outbox_fragment(outbox, "key")};
    g_autofree char *chosen = selection_condition(selection, desk->config, &columns);
    return desk_fill(desk, outbox, sql, chosen);
}

json_t *result_json(const PGresult *result, int row, int column)
{
    const char *text = result_text(result, row, column);
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL; /* SQL_ASCII databases hold any bytes. */
    return valid ? json_loads(valid, JSON_DECODE_ANY, NULL) : NULL;
}

bool desk_stream(const Desk *desk, const char *settings, const char *sql, RowSink sink, void *owner, GError **error)
{
    g_autofree char *declare =
        g_strconcat(settings ? settings : "", "; DECLARE listed NO SCROLL CURSOR FOR ", sql, NULL);
    if (!db_begin(desk->db, error) || !db_script(desk->db, declare, error))
        return false;
    for (;;) {
        g_autoptr(PGresult) page = db_query(desk->db, "FETCH 500 FROM listed", NULL, error);
        if (!page || PQntuples(page) == 0)
            return page && db_commit(desk->db, error);
        g_autoptr(json_t) rows = json_array();
        for (int i = 0; i < PQntuples(page); i++)
            json_array_append_new(rows, result_json(page, i, 0));
        sink(owner, rows);
    }
}
