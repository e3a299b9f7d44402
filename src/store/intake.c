#include "store/intake.h"

#include "base/text.h"
#include "config/units.h"
#include "store/sql_text.h"

/* The application's triggers on the inbox expect the role's own search path. Our statement is parsed before this gives
 * it back, and the functions that it calls look no name up on it. */
#define UNDER_THE_ROLES_PATH " FROM set_config('search_path', NULL, true)"

enum {
    EXPIRED_A_STEP = 5000
};

/* What is not UTF-8 is spelled as outboxd.inbox_label spells it. */
static void append_json_string(GString *json, const char *text)
{
    size_t size = strlen(text);
    g_string_append_c(json, '"');
    if (g_utf8_validate_len(text, size, NULL)) {
        text_append_json(json, text, size);
    } else {
        g_string_append(json, "\\\\x");
        for (size_t i = 0; i < size; i++)
            g_string_append_printf(json, "%02x", (guchar)text[i]);
    }
    g_string_append_c(json, '"');
}

static void add_headers(ArrayParam *array, const outboxd_message *message, GString *json)
{
    g_string_assign(json, "{");
    for (size_t i = 0; i < message->header_count; i++) {
        if (i > 0)
            g_string_append_c(json, ',');
        append_json_string(json, message->headers[i].name);
        g_string_append_c(json, ':');
        append_json_string(json, message->headers[i].value);
    }
    g_string_append_c(json, '}');
    array_param_add(array, json->str, json->len);
}

int64_t intake_store(Db *db, const Section *inbox, const outboxd_message *messages, size_t count, GError **error)
{
    enum {
        IDS,
        KEYS,
        PAYLOADS,
        HEADERS,
        DEFECTS,
        COLUMNS
    };
    ArrayParam columns[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        columns[i] = array_param_new(ARRAY_BYTEA);
    g_autoptr(GString) scratch = g_string_new(NULL);
    for (const outboxd_message *message = messages; message < messages + count; message++) {
        g_autofree char *made_up = message->id.size ? NULL : g_uuid_string_random();
        outboxd_bytes id = made_up ? (outboxd_bytes){made_up, strlen(made_up)} : message->id;
        const char *defect = made_up && !message->defect ? "the plugin gave the message no id" : message->defect;
        array_param_add(&columns[IDS], id.data, id.size);
        array_param_add(&columns[KEYS], message->key.data, message->key.size);
        array_param_add(&columns[PAYLOADS], message->payload.data, message->payload.size);
        add_headers(&columns[HEADERS], message, scratch);
        array_param_add(&columns[DEFECTS], defect, defect ? strlen(defect) : 0);
    }
    g_auto(Params) params = {0};
    params_add_text(&params, inbox->name);
    for (int i = 0; i < COLUMNS; i++)
        params_add_array(&params, &columns[i]);
    g_autoptr(PGresult) row =
        db_query(db, "SELECT outboxd.inbox_store($1, $2, $3, $4, $5, $6)" UNDER_THE_ROLES_PATH, &params, error);
    return row ? result_int(row, 0, 0, 0) : -1;
}

bool intake_recall(Db *db, const Section *inbox, const outboxd_bytes *ids, size_t count, outboxd_found *found,
                   void *context, GError **error)
{
    ArrayParam wanted = array_param_new(ARRAY_BYTEA);
    for (size_t i = 0; i < count; i++)
        array_param_add(&wanted, ids[i].data, ids[i].size);
    g_auto(Params) params = {0};
    params_add_text(&params, inbox->name);
    params_add_array(&params, &wanted);
    g_autoptr(PGresult) rows = db_query(db, sql_inbox_recall, &params, error);
    for (int row = 0; row < PQntuples(rows); row++) {
        const char *encoded = result_text(rows, row, 1);
        size_t size = 0;
        g_autofree guchar *payload = encoded ? g_base64_decode(encoded, &size) : NULL;
        if (payload)
            payload[size] = '\0'; /* GLib leaves room for it. */
        found(context, (size_t)result_int(rows, row, 0, 0), (outboxd_bytes){(const char *)payload, size},
              result_int(rows, row, 2, 0));
    }
    return rows != NULL;
}

bool intake_report(Db *db, const Section *inbox, const IntakeReport *report, GError **error)
{
    g_auto(Params) params = {0};
    params_add_text(&params, inbox->name);
    params_add_int(&params, MIN(section_number(inbox, "max_attempts"), INT32_MAX));
    params_add_int(&params, section_number(inbox, "backoff_base"));
    params_add_int(&params, section_number(inbox, "backoff_cap"));
    params_add_int(&params, report->added.received);
    params_add_int(&params, report->added.duplicates);
    params_add_int(&params, report->added.refused);
    params_add_text(&params, report->receiver);
    params_add_bool(&params, report->leaving);
    params_add_int(&params, report->lag);
    params_add_bytes(&params, report->problem, report->problem ? strlen(report->problem) : 0);
    return db_execute(db, sql_inbox_report, &params, error);
}

static void add_period(Params *params, int64_t period_ms)
{
    if (period_ms >= FOREVER_MS)
        params_add_text(params, NULL);
    else
        params_add_int(params, period_ms);
}

bool intake_expire(Db *db, const Section *inbox, bool *more, GError **error)
{
    g_auto(Params) params = {0};
    params_add_text(&params, inbox->name);
    add_period(&params, section_number(inbox, "keep_processed"));
    add_period(&params, section_number(inbox, "remember_ids"));
    params_add_int(&params, EXPIRED_A_STEP);
    g_autoptr(PGresult) row = db_query(
        db, "SELECT outboxd.inbox_expire($1, $2 * interval '1ms', $3 * interval '1ms', $4)" UNDER_THE_ROLES_PATH,
        &params, error);
    *more |= row && result_int(row, 0, 0, 0) >= EXPIRED_A_STEP;
    return row != NULL;
}
