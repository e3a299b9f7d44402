#include "store/user_sql.h"

#include "store/sql_text.h"

#include <jansson.h>

/* Takes `cause`. What PostgreSQL dislikes in a statement is the setting's fault. Always returns false. */
static bool blame(const Table *table, const char *key, GError *cause, const char *remedy, GError **error)
{
    if (error_is(cause, ERROR_UNREACHABLE) || error_is(cause, ERROR_BUSY) || error_is(cause, ERROR_DENIED)) {
        g_propagate_error(error, cause);
        return false;
    }
    section_fail(table->section, key, error, "%.*s; %s", (int)strcspn(cause->message, ";"), cause->message, remedy);
    g_error_free(cause);
    return false;
}

/* Parses without running, and so needs no grant. */
static bool parse(Db *db, const char *sql, GError **error)
{
    PGconn *connection = db_enter(db, error);
    if (!connection)
        return false;
    g_autoptr(PGresult) result = PQprepare(connection, "", sql, 0, NULL);
    return db_leave(db, db_check(db, result, error));
}

/* A column of an extension's type, such as citext, has operators of its own. PostgreSQL's would compare otherwise. */
static bool mentions_foreign_type(Db *db, const Table *table, const char *written)
{
    g_autoptr(PGresult) columns = db_query(db, sql_adopted_columns_with_operators, TEXT_PARAMS(table->name), NULL);
    for (int row = 0; columns && row < PQntuples(columns); row++) {
        const TableColumn *column = table_column(table, result_text(columns, row, 0));
        if (column && user_sql_mentions(written, column))
            return true;
    }
    return false;
}

/* Names are looked up on the role's own search path only where PostgreSQL's are not enough. */
static PGresult *explain(Db *db, const Table *table, const char *expression, bool qualifies_columns, GError **error)
{
    g_autofree char *sql =
        sql_fill(sql_adopted_spell_out, NULL, "expression", expression, "table", table->name, "second_relation",
                 qualifies_columns ? ", pg_catalog.generate_series(1, 2)" : "", NULL);
    PGresult *plan = mentions_foreign_type(db, table, expression) ? NULL : db_query(db, sql, NULL, NULL);
    return plan ? plan : db_query_on_roles_path(db, sql, error);
}

/* The expression as PostgreSQL spells it, in which every name but its own has a schema. */
static char *spell_out(Db *db, const Table *table, const char *key, const char *expression, bool qualifies_columns,
                       const char *remedy, GError **error)
{
    GError *cause = NULL;
    g_autoptr(PGresult) result = explain(db, table, expression, qualifies_columns, &cause);
    if (!result) {
        blame(table, key, cause, remedy, error);
        return NULL;
    }
    json_auto_t *plan = json_loads(result_text(result, 0, 0), 0, NULL);
    const char *output = NULL;
    if (json_unpack(plan, "[{s{s[s!]}}]", "Plan", "Output", &output) != 0 ||
        strstr(result_text(result, 0, 0), "\"Subplan Name\"")) {
        section_fail(table->section, key, error, "%s", remedy);
        return NULL;
    }
    return g_strdup_printf("(%s)", output);
}

static const char condition_remedy[] = "write a condition on the row's own columns, such as `status = 'PENDING'`";

char *user_sql_condition(Db *db, const Table *table, const char *key, const char *written, GError **error)
{
    g_autofree char *condition = g_strdup_printf("(%s\n) AND true", written);
    return spell_out(db, table, key, condition, true, condition_remedy, error);
}

char *user_sql_predicate(Db *db, const Table *table, const char *condition, GError **error)
{
    return spell_out(db, table, "pending_when", condition, false, condition_remedy, error);
}

static bool parse_assignments(Db *db, const Table *table, const char *written, GError **error)
{
    g_autofree char *sql = g_strdup_printf("UPDATE %s e SET %s\nWHERE false", table->name, written);
    bool parses = db_begin(db, error) && parse(db, sql, error);
    db_leave(db, false); /* Rolls back. */
    return parses;
}

/* The first `wanted` that stands outside quotes, comments and brackets, or the end. */
static const char *find_outermost(const char *sql, char wanted)
{
    for (int depth = 0; *sql && (*sql != wanted || depth > 0); sql++) {
        const char *end = *sql == '\'' || *sql == '"'   ? strchr(sql + 1, *sql)
                          : g_str_has_prefix(sql, "--") ? strchr(sql, '\n')
                                                        : sql;
        if (!end)
            return sql + strlen(sql);
        depth += (*sql == '(' || *sql == '[') - (*sql == ')' || *sql == ']');
        sql = end;
    }
    return sql;
}

static bool append_assignment(GString *sql, Db *db, const Table *table, const char *written, GError **error)
{
    static const char remedy[] = "write assignments, such as `status = 'SENT', sent_at = now()`, and give a table in a "
                                 "subquery its schema";
    const char *equals = find_outermost(written, '=');
    if (!*equals || parse_assignments(db, table, written, NULL)) {
        g_string_append(sql, written);
        return true;
    }
    g_autofree char *expression = g_strdup_printf("(%s\n)", equals + 1);
    g_autofree char *value = spell_out(db, table, "set_published", expression, true, remedy, error);
    if (value)
        g_string_append_printf(sql, "%.*s= %s", (int)(equals - written), written, value);
    return value != NULL;
}

char *user_sql_assignments(Db *db, const Table *table, const char *written, GError **error)
{
    if (parse_assignments(db, table, written, NULL))
        return g_strdup(written);
    g_autoptr(GString) sql = g_string_new(NULL);
    for (const char *end; *written; written = end + (*end == ',')) {
        end = find_outermost(written, ',');
        g_autofree char *assignment = g_strndup(written, end - written);
        if (!append_assignment(sql, db, table, assignment, error))
            return NULL;
        g_string_append(sql, *end ? "," : "");
    }
    return g_strdup(sql->str);
}

static bool check_assignments(Db *db, const Table *table, const char *written, GError **error)
{
    GError *cause = NULL;
    return parse_assignments(db, table, written, &cause) ||
           blame(table, "set_published", cause, "write assignments, such as `status = 'SENT', sent_at = now()`", error);
}

bool user_sql_mentions(const char *written, const TableColumn *column)
{
    g_autofree char *name = g_regex_escape_string(column->name, -1);
    g_autofree char *word = g_strdup_printf("(?<!\\w)%s(?!\\w)", name);
    return strstr(written, column->quoted) || g_regex_match_simple(word, written, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool try_on_copy(Db *db, const Table *table, const char *predicate, const char *pending,
                        const char *set_published, GError **error)
{
    g_autoptr(PGresult) allowed =
        db_query(db, "SELECT has_database_privilege(current_database(), 'TEMP')", NULL, error);
    if (!allowed || !result_bool(allowed, 0, 0))
        return allowed != NULL;
    g_autofree char *copy = sql_fill(sql_adopted_copy_one_row, NULL, "table", table->name, "pending", pending, NULL);
    if (!db_script(db, copy, error))
        return false;
    GError *cause = NULL;
    g_autofree char *index = g_strdup_printf("CREATE INDEX ON pg_temp.outboxd_copy ((1)) WHERE %s", predicate);
    if (!db_execute(db, index, NULL, &cause))
        return blame(table, "pending_when", cause,
                     "it must follow from the row alone, with no now() and no cast to text", error);
    if (!set_published)
        return true;
    g_autofree char *mark =
        g_strdup_printf("UPDATE pg_temp.outboxd_copy e SET %s RETURNING %s", set_published, pending);
    g_autoptr(PGresult) still_pending = db_query(db, mark, NULL, &cause);
    if (!still_pending)
        return blame(table, "set_published", cause, "it must work for every row", error);
    return !result_bool(still_pending, 0, 0) ||
           section_fail(table->section, "set_published", error,
                        "a row is still pending after `%s`, so it would be sent again and again; make pending_when and "
                        "set_published agree",
                        set_published);
}

bool user_sql_rehearse(Db *db, const Table *table, const char *pending, const char *set_published, GError **error)
{
    g_autofree char *predicate = user_sql_predicate(db, table, pending, error);
    bool passed = predicate && (!set_published || check_assignments(db, table, set_published, error)) &&
                  db_begin(db, error) && try_on_copy(db, table, predicate, pending, set_published, error);
    db_leave(db, false); /* Rolls back. */
    return passed;
}
