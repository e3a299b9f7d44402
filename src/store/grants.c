#include "store/grants.h"

#include "base/log.h"
#include "store/sql_text.h"

#define EVERY_WRITE "SELECT, INSERT, UPDATE, DELETE"
/* All that inbox_take and inbox_fail change. What was received is not among them. */
#define WORKERS_COLUMNS "processed_at, taken_by, attempts, next_attempt_at, last_error, quarantined_at"

typedef struct {
    RoleKind kind;
    const char *privileges, *relation;
    const char *columns; /* NULL: all. */
} Grant;

static const char *const role_names[] = {[ROLE_RELAY] = "relay", [ROLE_WRITER] = "writer", [ROLE_WORKER] = "worker"};

static const Grant own_grants[] = {
    {ROLE_WRITER, "INSERT", "outboxd.outbox", NULL},
    {ROLE_WRITER, "INSERT", "outboxd.seen", NULL},
    {ROLE_WORKER, "SELECT", "outboxd.inbox", NULL},
    {ROLE_WORKER, "UPDATE", "outboxd.inbox", WORKERS_COLUMNS},
    {ROLE_WORKER, "SELECT", "outboxd.inbox_state", NULL},
    {ROLE_WORKER, "INSERT", "outboxd.seen", NULL},
    {ROLE_RELAY, "SELECT", "outboxd.schema_version", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.outbox", NULL},
    {ROLE_RELAY, "SELECT", "outboxd.outbox_seq_seq", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.relay", NULL},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.transport", NULL},
    {ROLE_RELAY, "SELECT, UPDATE", "outboxd.orders", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.doubt", NULL},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.origin", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.parked", NULL},
    {ROLE_RELAY, "SELECT, INSERT, DELETE", "outboxd.delivered", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.inbox", NULL},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.inbox_state", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.inbox_receiver", NULL},
    {ROLE_RELAY, "SELECT, INSERT", "outboxd.action", NULL},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.capture", NULL},
};

static GArray *list_grants(RoleKind kind, const GPtrArray *outboxes)
{
    GArray *grants = g_array_new(false, false, sizeof(Grant));
    for (size_t i = 0; i < G_N_ELEMENTS(own_grants); i++) {
        if (own_grants[i].kind == kind)
            g_array_append_val(grants, own_grants[i]);
    }
    for (unsigned i = 0; kind == ROLE_RELAY && i < outboxes->len; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        if (!outbox->section)
            continue;
        bool deletes = !outbox_fragment(outbox, "set_published") || outbox_fragment(outbox, "expired");
        Grant adopted[] = {{kind, deletes ? "SELECT, UPDATE, DELETE" : "SELECT, UPDATE", outbox->table, NULL},
                           {kind, "SELECT", outbox_fragment(outbox, "sequence"), NULL}};
        g_array_append_vals(grants, adopted, G_N_ELEMENTS(adopted));
    }
    return grants;
}

void grants_append_sql(GString *sql, RoleKind kind, const char *role, const GPtrArray *outboxes)
{
    g_autofree char *name = sql_quote_name(role);
    g_string_append_printf(sql, "GRANT USAGE ON SCHEMA outboxd TO %s;\n", name);
    for (unsigned i = 0; kind == ROLE_RELAY && i < outboxes->len; i++) {
        const Outbox *outbox = outboxes->pdata[i];
        if (outbox->section)
            g_string_append_printf(sql, "GRANT USAGE ON SCHEMA %s TO %s;\n", outbox_fragment(outbox, "schema"), name);
    }
    g_autoptr(GArray) grants = list_grants(kind, outboxes);
    for (unsigned i = 0; i < grants->len; i++) {
        const Grant *grant = &g_array_index(grants, Grant, i);
        g_autofree char *columns = grant->columns ? g_strdup_printf(" (%s)", grant->columns) : g_strdup("");
        g_string_append_printf(sql, "GRANT %s%s ON %s TO %s;\n", grant->privileges, columns, grant->relation, name);
    }
    g_autofree char *literal = sql_quote(role);
    g_autofree char *call =
        g_strdup_printf("BEGIN PERFORM outboxd.grant_functions('%s', %s); END", role_names[kind], literal);
    g_autofree char *block = sql_do_block(call);
    g_string_append_printf(sql, "%s;\n", block);
}

static void add_text(ArrayParam *array, const char *text)
{
    array_param_add(array, text, strlen(text));
}

/* The columns of sql/missing_grants.sql. */
enum {
    QUOTED_ROLE,
    ROLE,
    LACKS,
    HIDING_TABLES
};

static PGresult *find_missing(Db *db, const Grant *grants, size_t count, const char *functions_for, const char *role,
                              GError **error)
{
    ArrayParam privileges = array_param_new(ARRAY_TEXT), columns = array_param_new(ARRAY_TEXT),
               relations = array_param_new(ARRAY_TEXT);
    for (const Grant *grant = grants; grant < grants + count; grant++) {
        add_text(&privileges, grant->privileges);
        add_text(&columns, grant->columns ? grant->columns : "");
        add_text(&relations, grant->relation);
    }
    g_auto(Params) params = {0};
    params_add_array(&params, &privileges);
    params_add_array(&params, &columns);
    params_add_array(&params, &relations);
    params_add_text(&params, functions_for);
    params_add_text(&params, role);
    return db_query(db, sql_missing_grants, &params, error);
}

/* Row security is no matter of grants, so it must not undo those that `init` has just given to another role. */
static bool judge(const PGresult *missing, RoleKind kind, bool is_connected_role, GError **error)
{
    const char *role = result_text(missing, 0, ROLE);
    if (result_text(missing, 0, LACKS))
        return fail(error, ERROR_DENIED,
                    "permission denied: the role %s lacks %s; have the owner run `outboxd init --%s %s`", role,
                    result_text(missing, 0, LACKS), role_names[kind], role);
    if (kind != ROLE_RELAY || !result_text(missing, 0, HIDING_TABLES))
        return true;
    g_autofree char *problem =
        g_strdup_printf("row security on %s could hide rows from a relay, whatever its policies say today; have a "
                        "superuser run `ALTER ROLE %s BYPASSRLS`",
                        result_text(missing, 0, HIDING_TABLES), result_text(missing, 0, QUOTED_ROLE));
    if (is_connected_role)
        return fail(error, ERROR_DENIED, "%s", problem);
    log_warning(NULL, "%s", problem);
    return true;
}

bool grants_check(Db *db, RoleKind kind, const char *role, const GPtrArray *outboxes, GError **error)
{
    g_autoptr(GArray) grants = list_grants(kind, outboxes);
    g_autoptr(PGresult) missing =
        find_missing(db, &g_array_index(grants, Grant, 0), grants->len, role_names[kind], role, error);
    return missing && judge(missing, kind, role == NULL, error);
}

bool grants_check_captured(Db *db, const char *role, const char *table, GError **error)
{
    g_autoptr(PGresult) missing = find_missing(db, &(Grant){ROLE_RELAY, "SELECT", table, NULL}, 1, NULL, role, error);
    return missing && judge(missing, ROLE_RELAY, role == NULL, error);
}
