#include "store/grants.h"

#include "store/sql_text.h"

#define EVERY_WRITE "SELECT, INSERT, UPDATE, DELETE"

typedef struct {
    RoleKind kind;
    const char *privileges, *relation;
} Grant;

static const char *const role_names[] = {[ROLE_RELAY] = "relay", [ROLE_WRITER] = "writer", [ROLE_WORKER] = "worker"};

static const Grant own_grants[] = {
    {ROLE_WRITER, "INSERT", "outboxd.outbox"},
    {ROLE_WRITER, "INSERT", "outboxd.seen"},
    {ROLE_WORKER, "SELECT, UPDATE", "outboxd.inbox"},
    {ROLE_WORKER, "SELECT", "outboxd.inbox_state"},
    {ROLE_WORKER, "INSERT", "outboxd.seen"},
    {ROLE_RELAY, "SELECT", "outboxd.schema_version"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.outbox"},
    {ROLE_RELAY, "SELECT", "outboxd.outbox_seq_seq"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.relay"},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.transport"},
    {ROLE_RELAY, "SELECT, UPDATE", "outboxd.orders"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.doubt"},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.origin"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.parked"},
    {ROLE_RELAY, "SELECT, INSERT, DELETE", "outboxd.delivered"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.inbox"},
    {ROLE_RELAY, "SELECT, INSERT, UPDATE", "outboxd.inbox_state"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.inbox_receiver"},
    {ROLE_RELAY, "SELECT, INSERT", "outboxd.action"},
    {ROLE_RELAY, EVERY_WRITE, "outboxd.capture"},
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
        Grant adopted[] = {{kind, deletes ? "SELECT, UPDATE, DELETE" : "SELECT, UPDATE", outbox->table},
                           {kind, "SELECT", outbox_fragment(outbox, "sequence")}};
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
        g_string_append_printf(sql, "GRANT %s ON %s TO %s;\n", grant->privileges, grant->relation, name);
    }
}

bool grants_check(Db *db, RoleKind kind, const char *role, const GPtrArray *outboxes, GError **error)
{
    g_autoptr(GArray) grants = list_grants(kind, outboxes);
    ArrayParam privileges = array_param_new(ARRAY_TEXT), relations = array_param_new(ARRAY_TEXT);
    for (unsigned i = 0; i < grants->len; i++) {
        const Grant *grant = &g_array_index(grants, Grant, i);
        array_param_add(&privileges, grant->privileges, strlen(grant->privileges));
        array_param_add(&relations, grant->relation, strlen(grant->relation));
    }
    g_auto(Params) params = {0};
    params_add_array(&params, &privileges);
    params_add_array(&params, &relations);
    params_add_text(&params, role);
    g_autoptr(PGresult) missing = db_query(db, sql_missing_grants, &params, error);
    if (!missing || PQntuples(missing) == 0)
        return missing != NULL;
    role = result_text(missing, 0, 0);
    return fail(error, ERROR_DENIED,
                "permission denied: the role %s lacks %s; have the owner run `outboxd init --%s %s`", role,
                result_text(missing, 0, 1), role_names[kind], role);
}
