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

char *user_sql_condition(Db *db, const Table *table, const char *key, const char *written, GError **error)
{
    static const char remedy[] = "write a condition on the row's own columns, such as `status = 'PENDING'`";
    /* EXPLAIN qualifies columns only where there are two relations. */
    g_autofree char *sql = sql_fill("EXPLAIN (VERBOSE, FORMAT JSON) SELECT ({written}\n) AND true "
                                    "FROM unnest(ARRAY[]::{table}[]) e, generate_series(1, 2)",
                                    NULL, "written", written, "table", table->name, NULL);
    GError *cause = NULL;
    g_autoptr(PGresult) result = db_query(db, sql, NULL, &cause);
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

static bool check_assignments(Db *db, const Table *table, const char *written, GError **error)
{
    g_autofree char *sql = g_strdup_printf("UPDATE %s e SET %s\nWHERE false", table->name, written);
    GError *cause = NULL;
    return parse(db, sql, &cause) ||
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

bool user_sql_rehearse(Db *db, const Table *table, const char *predicate, const char *pending,
                       const char *set_published, GError **error)
{
    bool passed = db_begin(db, error) && (!set_published || check_assignments(db, table, set_published, error)) &&
                  try_on_copy(db, table, predicate, pending, set_published, error);
    db_leave(db, false); /* Rolls back. */
    return passed;
}
