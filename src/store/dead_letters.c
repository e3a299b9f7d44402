#include "store/dead_letters.h"

#include "core/cursor.h"
#include "store/quarantine.h"
#include "store/sql_text.h"

enum {
    LETTERS_A_STEP = 2000
};

static char *fill(const Desk *desk, const Outbox *outbox, const char *sql, const Selection *selection)
{
    g_autofree char *chosen = selection_condition(selection, desk->config, &parked_columns);
    return desk_fill(desk, outbox, sql, chosen);
}

bool dead_letters_list(const Desk *desk, const Selection *selection, RowSink sink, void *owner, GError **error)
{
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        g_autofree char *sql = fill(desk, outbox, sql_operator_dead_letters, selection);
        /* Statistics from before a flood of dead letters would make the joins quadratic. */
        if (selection_has_outbox(selection, outbox) &&
            !desk_stream(desk, "SET LOCAL enable_nestloop = off", sql, sink, owner, error))
            return false;
    }
    return quarantine_list(desk, selection, sink, owner, error);
}

/* `found` counts, by id, the outboxes and inboxes that have such a letter. */
static bool check_ids(char *const *ids, const json_t *found, GError **error)
{
    for (; ids && *ids; ids++) {
        g_autofree char *lower = g_ascii_strdown(*ids, -1);
        json_int_t outboxes = member_count(found, *ids);
        if (!outboxes && g_uuid_string_is_valid(*ids))
            outboxes = member_count(found, lower);
        if (outboxes == 0)
            return fail(error, ERROR_FAILED, "%s is not a dead letter, so nothing was changed; see `outboxd show %s`",
                        *ids, *ids);
        if (outboxes > 1)
            return fail(error, ERROR_USAGE,
                        "several outboxes or inboxes have a dead letter %s; name one with --outbox or --inbox", *ids);
    }
    return true;
}

static bool add_count(const PGresult *row, Selection *selection, json_t *found, int64_t *count)
{
    if (!row)
        return false;
    *count += result_int(row, 0, 0, 0);
    g_autoptr(json_t) ids = result_json(row, 0, 1);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        json_object_set_new(found, id, json_integer(member_count(found, id) + 1));
    }
    if (!selection->until)
        selection->until = g_strdup(result_text(row, 0, 2));
    return true;
}

bool dead_letters_count(const Desk *desk, Selection *selection, int64_t *count, GError **error)
{
    g_autoptr(json_t) found = json_object();
    *count = 0;
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        if (!selection_has_outbox(selection, desk->outboxes->pdata[i]))
            continue;
        g_autofree char *sql = fill(desk, desk->outboxes->pdata[i], sql_operator_count_dead, selection);
        g_autoptr(PGresult) row = db_query(desk->db, sql, TEXT_PARAMS(selection->ids ? "t" : "f"), error);
        if (!add_count(row, selection, found, count))
            return false;
    }
    g_autoptr(PGresult) quarantined = quarantine_count(desk, selection, error);
    return add_count(quarantined, selection, found, count) && check_ids(selection->ids, found, error);
}

bool dead_letters_step(const Desk *desk, const Outbox *outbox, const Selection *selection, DeadLetterWalk *walk,
                       GError **error)
{
    bool replays = walk->action == DEAD_LETTER_REPLAY;
    g_autofree char *whole = sql_fill(replays ? sql_operator_replay : sql_operator_discard, NULL, "dead_batch",
                                      sql_operator_dead_batch, NULL);
    g_autofree char *sql = fill(desk, outbox, whole, selection);
    g_auto(Params) params = {0};
    params_add_int(&params, walk->after);
    params_add_int(&params, LETTERS_A_STEP);
    params_add_text(&params, desk->actor);
    params_add_text(&params, replays ? "replay" : "discard");
    params_add_text(&params, walk->remark);
    g_autoptr(PGresult) row = db_query(desk->db, sql, &params, error);
    if (!row)
        return false;
    walk->done += result_int(row, 0, 0, 0);
    walk->finished = result_int(row, 0, 0, 0) < LETTERS_A_STEP;
    walk->after = walk->finished ? SEQ_START : result_int(row, 0, 1, 0);
    return true;
}

/* The assignments that make the correction. Says in `remark` what they change. */
static char *plan_correction(const Outbox *outbox, const Correction *correction, GString *remark, GError **error)
{
    const struct {
        bool wanted;
        const char *fragment, *what;
    } parts[] = {{correction->payload != NULL, "set_payload", "payload"},
                 {correction->headers != NULL, "set_headers", "headers"},
                 {correction->new_id, "set_id", "id"}};
    g_autoptr(GString) assignments = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        if (!parts[i].wanted)
            continue;
        const char *fragment = outbox_fragment(outbox, parts[i].fragment);
        if (!fragment) {
            fail(error, ERROR_FAILED,
                 "%s has no column that could take the new %s; change the row with SQL, then replay", outbox->table,
                 parts[i].what);
            return NULL;
        }
        g_string_append_printf(remark, "%s%s", assignments->len ? ", " : "new ", parts[i].what);
        g_string_append_printf(assignments, "%s%s", assignments->len ? ", " : "", fragment);
    }
    return g_strdup(assignments->str);
}

static PGresult *apply_correction(const Desk *desk, const char *sql, const Correction *correction, GError **error)
{
    g_autofree char *headers = correction->headers ? json_dumps(correction->headers, 0) : NULL;
    g_autofree char *id = correction->new_id ? g_uuid_string_random() : NULL;
    size_t size = 0;
    const void *payload = correction->payload ? g_bytes_get_data(correction->payload, &size) : NULL;
    g_auto(Params) params = {0};
    params_add_bytes(&params, payload ? payload : "", size);
    params_add_text(&params, headers);
    params_add_text(&params, id);
    return db_query(desk->db, sql, &params, error);
}

static char *correct_in(const Desk *desk, const Outbox *outbox, const Selection *selection,
                        const Correction *correction, GError **error)
{
    g_autoptr(GString) remark = g_string_new(NULL);
    g_autofree char *assignments = plan_correction(outbox, correction, remark, error);
    if (!assignments || !db_begin(desk->db, error))
        return NULL;
    g_autofree char *whole = sql_fill(sql_operator_correct, NULL, "assignments", assignments, NULL);
    g_autofree char *sql = fill(desk, outbox, whole, selection);
    g_autoptr(PGresult) changed = apply_correction(desk, sql, correction, error);
    if (!changed)
        return NULL;
    if (PQntuples(changed) != 1) {
        db_disconnect(desk->db);
        fail(error, ERROR_FAILED, "%d dead letters have the id %s, and a correction is for one; nothing was changed",
             PQntuples(changed), selection->ids[0]);
        return NULL;
    }
    char *ids[] = {PQgetvalue(changed, 0, 0), NULL};
    if (correction->new_id)
        g_string_append_printf(remark, "; it was %s", selection->ids[0]);
    Selection corrected = *selection;
    corrected.ids = ids;
    DeadLetterWalk walk = {DEAD_LETTER_REPLAY, remark->str, .after = SEQ_START};
    bool replayed = dead_letters_step(desk, outbox, &corrected, &walk, error) && db_commit(desk->db, error);
    return replayed ? g_strdup(ids[0]) : NULL;
}

char *dead_letter_correct(const Desk *desk, const Selection *selection, const Correction *correction, GError **error)
{
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        g_autofree char *sql = fill(desk, outbox, sql_operator_count_dead, selection);
        g_autoptr(PGresult) row = db_query(desk->db, sql, TEXT_PARAMS("f"), error);
        if (!row)
            return NULL;
        if (selection_has_outbox(selection, outbox) && result_int(row, 0, 0, 0) > 0)
            return correct_in(desk, outbox, selection, correction, error);
    }
    DeadLetterWalk walk = {.action = DEAD_LETTER_REPLAY};
    if (!quarantine_release(desk, selection, correction, &walk, error))
        return NULL;
    if (walk.done > 0)
        return g_strdup(selection->ids[0]);
    fail(error, ERROR_FAILED, "%s is no longer a dead letter", selection->ids[0]);
    return NULL;
}
