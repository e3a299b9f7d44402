/* Records the fates of events: confirmed ones leave the outbox, the others are parked. Either is done only to a row
 * that still holds what was sent. */
#include "base/log.h"
#include "base/text.h"
#include "store/continuity.h"
#include "store/row_versions.h"
#include "store/sql_text.h"

#include <endian.h>

#define SETTLED_COLUMNS                                                                                                \
    "{seq} AS seq, {id} AS id, {topic} AS topic, {key} AS key, {key_is_hex} AS key_is_hex, {type} AS type, "           \
    "CASE WHEN $6 THEN {payload} END AS payload, CASE WHEN $6 THEN {payload_bytes} END AS payload_bytes, "             \
    "{headers} AS headers, {created_at} AS created_at, CASE WHEN $7::text IS NOT NULL THEN {fingerprint} END AS "      \
    "fingerprint"

/* A row that is still there after this many, with its content, is being kept by something. */
enum {
    MOST_REMOVALS = 2
};

/* The confirmed events whose rows are yet to be removed. */
typedef struct {
    Db *db;
    const Source *source;
    const char *relay;
    int64_t server_started; /* The addresses hold on this server only; 0 if on none. */
    bool only_removes;      /* Nothing is recorded, and none of them is parked. */
    GPtrArray *events;      /* In ascending order, */
    GArray *versions;       /* and in step with these. */
} Removal;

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

static void add_addresses(const Removal *removal, Params *params)
{
    params_add_text(params, removal->relay);
    row_versions_add_addresses(params, removal->versions);
    params_add_int(params, removal->server_started);
}

/* These return how many rows they settled, or -1. A trigger can undo a mark, so marked rows are looked at again. */
static int64_t remove_rows(const Removal *removal, GError **error)
{
    bool marks = outbox_fragment(removal->source->outbox, "set_published") != NULL;
    g_autofree char *whole = sql_fill(marks ? "WITH marked AS ({remove_rows} RETURNING {pending} AS stays) SELECT "
                                              "count(*) FROM marked WHERE stays IS NOT TRUE"
                                            : "{remove_rows}",
                                      NULL, "remove_rows", sql_settle_by_address, NULL);
    g_autofree char *sql = sql_fill(whole, removal->source->fragments, NULL);
    g_auto(Params) params = {0};
    add_addresses(removal, &params);
    g_autoptr(PGresult) result = db_query(removal->db, sql, &params, error);
    if (!result)
        return -1;
    return marks ? result_int(result, 0, 0, 0) : g_ascii_strtoll(PQcmdTuples(result), NULL, 10);
}

/* `beginning` is the statement's first step, which settles the rows. */
static int64_t settle_and_record(const Removal *removal, const char *beginning, GError **error)
{
    const Source *source = removal->source;
    ArrayParam seqs = array_param_new(ARRAY_BIGINT);
    ArrayParam outcomes = array_param_new(ARRAY_BYTEA), receipts = array_param_new(ARRAY_BYTEA);
    for (unsigned i = 0; i < removal->events->len; i++) {
        const Event *event = removal->events->pdata[i];
        array_param_add_bigint(&seqs, event->seq);
        add_element(&outcomes, summary_of(event));
        add_element(&receipts, response_of(event));
    }
    g_auto(Params) params = {0};
    add_addresses(removal, &params);
    params_add_bool(&params, source->keeps_delivered);
    params_add_text(&params, source->reply_inbox);
    params_add_array(&params, &seqs);
    params_add_array(&params, &outcomes);
    params_add_array(&params, &receipts);
    g_autofree char *settle =
        sql_fill(beginning, NULL, "settle_by_address", sql_settle_by_address, "settled_columns", SETTLED_COLUMNS, NULL);
    g_autofree char *whole = sql_fill(sql_settle_and_record, NULL, "settle", settle, NULL);
    g_autofree char *sql = sql_fill(whole, source->fragments, NULL);
    g_autoptr(PGresult) row = db_query(removal->db, sql, &params, error);
    return row ? result_int(row, 0, 0, 0) : -1;
}

/* Keeps only the events whose rows are still pending with the content that was sent, at their new addresses. */
static bool find_rows_left(Removal *removal, GError **error)
{
    if (!row_versions_reread(removal->db, removal->source, removal->versions, &removal->server_started, error))
        return false;
    unsigned left = 0;
    for (unsigned i = 0; i < removal->events->len; i++) {
        Event *event = removal->events->pdata[i];
        RowVersion version = g_array_index(removal->versions, RowVersion, i);
        event->has_changed = version.state == VERSION_CHANGED;
        if (version.state == VERSION_CURRENT) {
            removal->events->pdata[left] = event;
            g_array_index(removal->versions, RowVersion, left++) = version;
        }
    }
    g_ptr_array_set_size(removal->events, (int)left);
    g_array_set_size(removal->versions, left);
    return true;
}

static bool park_unsettled(const Removal *removal, Settlement *settlement, GError **error)
{
    const Outbox *outbox = removal->source->outbox;
    int64_t parked = settle_and_record(removal, sql_settle_unsettled, error);
    settlement->left_unsettled = true;
    if (parked > 0)
        log_error(&(LogFields){.outbox = outbox->name},
                  "a trigger, rule or policy on %s keeps delivered rows pending; they are not sent again; see `outboxd "
                  "status`",
                  outbox->table);
    return parked >= 0;
}

static bool remove_all(Removal *removal, Settlement *settlement, GError **error)
{
    if (!removal->server_started && !find_rows_left(removal, error))
        return false;
    for (int removals = 0; removal->events->len && removals < MOST_REMOVALS;) {
        int64_t server_started = removal->server_started;
        int64_t removed =
            removal->only_removes ? remove_rows(removal, error) : settle_and_record(removal, sql_settle_removed, error);
        if (removed < 0 || removed == removal->events->len)
            return removed >= 0;
        if (!find_rows_left(removal, error))
            return false;
        removals += removal->server_started == server_started;
    }
    return !removal->events->len || park_unsettled(removal, settlement, error);
}

static bool remove_confirmed(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error)
{
    if (!settlement->confirmed->len)
        return true;
    g_autoptr(GPtrArray) events = g_ptr_array_new();
    g_autoptr(GArray) versions = row_versions_of(settlement->confirmed, events);
    bool only_removes = !settlement->has_retries && !source->keeps_delivered && !source->reply_inbox;
    Removal removal = {db, source, relay, settlement->server_started, only_removes, events, versions};
    return remove_all(&removal, settlement, error);
}

static void append_base64(GString *json, const char *name, outboxd_bytes bytes)
{
    if (!bytes.data)
        return;
    g_autofree char *encoded = g_base64_encode((const guchar *)bytes.data, bytes.size);
    g_string_append_printf(json, ",\"%s\":\"%s\"", name, encoded);
}

/* A doubt must not get lost, so it is parked whatever is done to its row, as long as the payload is the same. */
static bool append_parking(GString *json, const Source *source, const Parking *parking, const RowVersion *version)
{
    const Event *event = parking->event;
    bool is_in_doubt = event->view.may_have_arrived && policy_tracks_doubt(source->policy);
    bool has_same_payload = version->state != VERSION_GONE && version->digests.payload == event->digests.payload;
    if (is_in_doubt ? !has_same_payload : version->state != VERSION_CURRENT)
        return false;
    g_string_append(json, json->len > 1 ? ",{\"id\":\"" : "{\"id\":\"");
    text_append_json(json, event->view.id, strlen(event->view.id));
    g_string_append_printf(
        json,
        "\",\"seq\":%" G_GINT64_FORMAT ",\"dead\":%d,\"class\":\"%s\",\"attempts\":%u,"
        "\"delay_us\":%" G_GINT64_FORMAT ",\"first_failure_us\":%" G_GINT64_FORMAT
        ",\"failed_before\":%d,\"needs_token\":%d,\"may_have_arrived\":%d,\"payload_digest\":%" G_GINT64_FORMAT,
        event->seq, parking->fate.kind == FATE_DEAD, parking->fate.failure_class,
        MIN(event->view.attempts, (uint32_t)INT32_MAX), parking->fate.delay, event->first_failure_at,
        event->failed_before, event->needs_token, event->view.may_have_arrived, (int64_t)event->digests.payload);
    uint32_t writer;
    memcpy(&writer, version->address.xmin, sizeof writer);
    if (!is_in_doubt)
        g_string_append_printf(json, ",\"writer\":%u", be32toh(writer));
    append_base64(json, "error", summary_of(event));
    append_base64(json, "response", response_of(event));
    append_base64(json, "correlation_id", text_bytes(event_header(&event->view, "correlation-id")));
    g_string_append_c(json, '}');
    return true;
}

static bool park(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error)
{
    if (!settlement->parkings->len)
        return true;
    /* A parking begins with its event, so it sorts like one. */
    g_autoptr(GArray) parkings = g_array_copy(settlement->parkings);
    g_array_sort(parkings, events_compare_seq);
    g_autoptr(GArray) versions = g_array_new(false, false, sizeof(RowVersion));
    for (unsigned i = 0; i < parkings->len; i++) {
        RowVersion version = event_version(g_array_index(parkings, Parking, i).event);
        g_array_append_val(versions, version);
    }
    if (!row_versions_check(db, source, versions, error))
        return false;
    g_autoptr(GString) json = g_string_new("[");
    bool any_changed = false; /* Such a row may now hold another key than the one whose events wait for it. */
    /* Of two rows with one number, only one can be parked. */
    for (unsigned i = 0, last = 0; i < parkings->len; i++) {
        const RowVersion *version = &g_array_index(versions, RowVersion, i);
        any_changed |= version->state != VERSION_CURRENT;
        bool is_twin = json->len > 1 && version->seq == g_array_index(versions, RowVersion, last).seq;
        if (!is_twin && append_parking(json, source, &g_array_index(parkings, Parking, i), version))
            last = i;
    }
    g_string_append_c(json, ']');
    g_autofree char *sql = sql_fill(sql_park, source->fragments, NULL);
    const char *holds = source->policy->dead_letter_holds_key ? "t" : "f";
    g_autoptr(PGresult) row = db_query(db, sql, TEXT_PARAMS(relay, json->str, holds, source->reply_inbox), error);
    settlement->parked_all = row && !any_changed && result_int(row, 0, 0, 0) == parkings->len;
    return row != NULL;
}

/* Takes `cause`. A statement that no longer fits the table will never succeed, so the settlement is given up, and its
 * events are in doubt as after a crash. But the fault may also lie in a trigger, and then it is tried again. */
static bool judge_failure(Db *db, const Source *source, const char *relay, GError *cause, GError **error)
{
    g_autoptr(GError) own = cause;
    bool is_misfit = source->outbox->section && (error_is(cause, ERROR_SCHEMA) || error_is(cause, ERROR_TABLE));
    if (!is_misfit) {
        g_propagate_error(error, g_steal_pointer(&own));
        return false;
    }
    g_autoptr(GError) change = NULL;
    if (continuity_check_unchanged(db, source->outbox, &change))
        return fail(error, ERROR_FAILED, "%s", cause->message);
    g_autofree char *doubt = sql_fill("UPDATE outboxd.doubt SET relay = NULL, since = now() "
                                      "WHERE outbox = {outbox} AND transport = {transport} AND relay = $1",
                                      source->fragments, NULL);
    if (!error_is(change, ERROR_TABLE) || db_execute(db, doubt, TEXT_PARAMS(relay), error))
        g_propagate_error(error, g_steal_pointer(&change));
    return false;
}

bool source_settle(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error)
{
    GError *cause = NULL;
    return (remove_confirmed(db, source, relay, settlement, &cause) && park(db, source, relay, settlement, &cause)) ||
           judge_failure(db, source, relay, cause, error);
}
