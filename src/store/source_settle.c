/* Records the fates of events: confirmed ones leave the outbox, the others are parked. */
#include "base/text.h"
#include "store/source.h"
#include "store/sql_text.h"

/* Returns how many rows it found, or -1. */
static int64_t remove_by_address(Db *db, const Source *source, const char *relay, const Settlement *settlement,
                                 GError **error)
{
    ArrayParam ctids = array_param_new(ARRAY_TID), seqs = array_param_new(ARRAY_BIGINT);
    ArrayParam xmins = array_param_new(ARRAY_XID);
    const uint8_t *last_xmin = NULL;
    for (unsigned i = 0; i < settlement->confirmed->len; i++) {
        const Event *event = settlement->confirmed->pdata[i];
        events_prefetch(settlement->confirmed->pdata, i, settlement->confirmed->len);
        const RowAddress *address = &event->address;
        array_param_add(&ctids, address->ctid, sizeof address->ctid);
        array_param_add_bigint(&seqs, event->seq);
        if (!last_xmin || memcmp(last_xmin, address->xmin, sizeof address->xmin) != 0)
            array_param_add(&xmins, last_xmin = address->xmin, sizeof address->xmin);
    }
    g_auto(Params) params = {0};
    params_add_text(&params, relay);
    params_add_array(&params, &ctids);
    params_add_array(&params, &seqs);
    params_add_array(&params, &xmins);
    params_add_int(&params, settlement->server_started);
    g_autofree char *sql = sql_fill(sql_settle_by_address, source->fragments, NULL);
    g_autoptr(PGresult) result = db_query(db, sql, &params, error);
    return result ? g_ascii_strtoll(PQcmdTuples(result), NULL, 10) : -1;
}

static outboxd_bytes text_bytes(const char *text)
{
    return (outboxd_bytes){text, text ? strlen(text) : 0};
}

static outboxd_bytes summary_of(const Event *event)
{
    return text_bytes(event->answer ? event->answer->summary : NULL);
}

static outboxd_bytes response_of(const Event *event)
{
    outboxd_bytes response = {0};
    if (event->answer && event->answer->response)
        response.data = g_bytes_get_data(event->answer->response, &response.size);
    return response;
}

static void add_element(ArrayParam *array, outboxd_bytes bytes)
{
    array_param_add(array, bytes.data, bytes.size);
}

static bool remove_by_id(Db *db, const Source *source, const char *relay, const GPtrArray *events, GError **error)
{
    ArrayParam seqs = array_param_new(ARRAY_BIGINT), ids = array_param_new(ARRAY_TEXT);
    ArrayParam outcomes = array_param_new(ARRAY_BYTEA), receipts = array_param_new(ARRAY_BYTEA);
    for (unsigned i = 0; i < events->len; i++) {
        const Event *event = events->pdata[i];
        array_param_add_bigint(&seqs, event->seq);
        add_element(&ids, text_bytes(event->view.id));
        add_element(&outcomes, summary_of(event));
        add_element(&receipts, response_of(event));
    }
    g_auto(Params) params = {0};
    params_add_text(&params, relay);
    params_add_array(&params, &seqs);
    params_add_array(&params, &ids);
    params_add_array(&params, &outcomes);
    params_add_array(&params, &receipts);
    params_add_bool(&params, source->keeps_delivered);
    params_add_text(&params, source->reply_inbox);
    g_autofree char *sql = sql_fill(sql_settle_by_id, source->fragments, NULL);
    return db_execute(db, sql, &params, error);
}

static bool remove_confirmed(Db *db, const Source *source, const char *relay, const Settlement *settlement,
                             GError **error)
{
    const GPtrArray *events = settlement->confirmed;
    int64_t removed = 0;
    bool only_removes = !settlement->has_retries && !source->keeps_delivered && !source->reply_inbox;
    if (events->len && settlement->server_started && only_removes)
        removed = remove_by_address(db, source, relay, settlement, error);
    /* Rows move when someone updates them. */
    return removed >= 0 && (removed == events->len || remove_by_id(db, source, relay, events, error));
}

static void append_base64(GString *json, const char *name, outboxd_bytes bytes)
{
    if (!bytes.data)
        return;
    g_autofree char *encoded = g_base64_encode((const guchar *)bytes.data, bytes.size);
    g_string_append_printf(json, ",\"%s\":\"%s\"", name, encoded);
}

static void append_parking(GString *json, const Parking *parking)
{
    const Event *event = parking->event;
    g_string_append(json, "{\"id\":\"");
    text_append_json(json, event->view.id, strlen(event->view.id));
    g_string_append_printf(json,
                           "\",\"seq\":%" G_GINT64_FORMAT ",\"dead\":%d,\"class\":\"%s\",\"attempts\":%u,"
                           "\"delay_us\":%" G_GINT64_FORMAT ",\"first_failure_us\":%" G_GINT64_FORMAT
                           ",\"failed_before\":%d,\"needs_token\":%d,\"may_have_arrived\":%d",
                           event->seq, parking->fate.kind == FATE_DEAD, parking->fate.failure_class,
                           MIN(event->view.attempts, (uint32_t)INT32_MAX), parking->fate.delay, event->first_failure_at,
                           event->failed_before, event->needs_token, event->view.may_have_arrived);
    append_base64(json, "error", summary_of(event));
    append_base64(json, "response", response_of(event));
    append_base64(json, "correlation_id", text_bytes(event_header(&event->view, "correlation-id")));
    g_string_append_c(json, '}');
}

static bool park(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error)
{
    const GArray *parkings = settlement->parkings;
    if (!parkings->len)
        return true;
    g_autoptr(GString) json = g_string_new("[");
    for (unsigned i = 0; i < parkings->len; i++) {
        append_parking(json, &g_array_index(parkings, Parking, i));
        g_string_append_c(json, i + 1 < parkings->len ? ',' : ']');
    }
    g_autofree char *sql = sql_fill(sql_park, source->fragments, NULL);
    const char *holds = source->policy->dead_letter_holds_key ? "t" : "f";
    g_autoptr(PGresult) row = db_query(db, sql, TEXT_PARAMS(relay, json->str, holds, source->reply_inbox), error);
    settlement->parked_all = row && result_int(row, 0, 0, 0) == parkings->len;
    return row != NULL;
}

bool source_settle(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error)
{
    return (remove_confirmed(db, source, relay, settlement, error) && park(db, source, relay, settlement, error)) ||
           outbox_explain_failure(source->outbox, error);
}
