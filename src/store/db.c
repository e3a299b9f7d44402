#include "store/db.h"

#include "base/watchdog.h"
#include "store/connect.h"
#include "store/sql_text.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define BEGIN "BEGIN ISOLATION LEVEL READ COMMITTED"
/* PostgreSQL has this one from version 17. */
#define LIFT_TRANSACTION_TIMEOUT(is_local)                                                                             \
    "CASE WHEN pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL THEN "                              \
    "pg_catalog.set_config('transaction_timeout', '0', " is_local ") END"
#define CONFINE_NAMES "SELECT pg_catalog.set_config('search_path', '" OWN_SEARCH_PATH "', true)"
/* The server's own timeout comes first, with a better message. */
#define SILENCE_MARGIN (250 * MILLISECOND)

struct Db {
    Config *config;
    DbOptions options;
    char *settings, *preamble, *reading_preamble;
    PGconn *connection;
    bool in_transaction;
    Watch watch;
    int socket; /* A duplicate, which libpq cannot close under the watchdog's hands. */
    atomic_bool broken_off;
};

static void add_setting(GString *calls, GString *statements, const char *name, int value)
{
    g_string_append_printf(calls, ", pg_catalog.set_config('%s', '%d', true)", name, value);
    g_string_append_printf(statements, "SET LOCAL %s = %d; ", name, value);
}

/* Row security must fail loudly rather than hide events. A commit that we wait for must be durable. */
static void compose_settings(Db *db)
{
    static const char *const other_plans[] = {"enable_seqscan", "enable_bitmapscan", "enable_sort",
                                              "max_parallel_workers_per_gather"};
    GString *calls = g_string_new(
        CONFINE_NAMES ", CASE WHEN pg_catalog.current_setting('synchronous_commit') "
                      "OPERATOR(pg_catalog.=) 'off' THEN pg_catalog.set_config('synchronous_commit', 'on', true) END");
    GString *statements = g_string_new(BEGIN "; SET LOCAL search_path = " OWN_SEARCH_PATH "; ");
    add_setting(calls, statements, "row_security", false);
    add_setting(calls, statements, "jit", false);
    int timeout_ms = (int)MIN(db->options.timeout / MILLISECOND, INT32_MAX);
    add_setting(calls, statements, "statement_timeout", timeout_ms);
    /* A role's own limits are for its applications. With no deadline of ours, we are to wait as long as it takes. */
    if (db->options.lock_timeout || !db->options.timeout)
        add_setting(calls, statements, "lock_timeout", (int)(db->options.lock_timeout / MILLISECOND));
    if (!db->options.timeout)
        g_string_append(
            calls,
            ", pg_catalog.set_config('idle_in_transaction_session_timeout', '0', true), " LIFT_TRANSACTION_TIMEOUT(
                "true"));
    for (size_t i = 0; db->options.by_index && i < G_N_ELEMENTS(other_plans); i++)
        add_setting(calls, statements, other_plans[i], 0);
    if (db->options.only_stores)
        g_string_printf(calls, CONFINE_NAMES ", pg_catalog.set_config('statement_timeout', '%d', true)", timeout_ms);
    db->settings = g_string_free(calls, false);
    db->preamble = g_strconcat(BEGIN "; ", db->settings, "; ", NULL);
    db->reading_preamble = g_string_free(statements, false);
}

Db *db_new(Config *config, DbOptions options)
{
    Db *db = g_new0(Db, 1);
    db->config = config_ref(config);
    db->options = options;
    compose_settings(db);
    return db;
}

void db_disconnect(Db *db)
{
    if (!db->connection)
        return;
    watch_remove(&db->watch);
    close(db->socket);
    g_clear_pointer(&db->connection, PQfinish);
    db->in_transaction = false;
}

void db_free(Db *db)
{
    db_disconnect(db);
    config_unref(db->config);
    g_free(db->settings);
    g_free(db->preamble);
    g_free(db->reading_preamble);
    g_free(db);
}

static void break_off(void *owner)
{
    Db *db = owner;
    db->broken_off = true;
    shutdown(db->socket, SHUT_RDWR);
}

void db_interrupt(Db *db)
{
    watch_fire(&db->watch);
}

PGconn *db_enter(Db *db, GError **error)
{
    if (!db->connection) {
        ConnectRequest request = {db->config->database, db->options.url, db->options.purpose, db->options.replication};
        if (!(db->connection = connect_to_database(&request, error)))
            return NULL;
        db->socket = fcntl(PQsocket(db->connection), F_DUPFD_CLOEXEC, 0);
        db->broken_off = false;
        watch_add(&db->watch, break_off, db);
    }
    db->watch.deadline = db->options.timeout ? clock_now() + db->options.timeout + SILENCE_MARGIN : NEVER - 1;
    return db->connection;
}

bool db_leave(Db *db, bool succeeded)
{
    if (!succeeded && db->connection) {
        db->in_transaction = false;
        PGTransactionStatusType status = PQtransactionStatus(db->connection);
        if (status == PQTRANS_INERROR || status == PQTRANS_INTRANS)
            PQclear(PQexec(db->connection, "ROLLBACK"));
        if (db->broken_off || PQtransactionStatus(db->connection) != PQTRANS_IDLE)
            db_disconnect(db);
    }
    db->watch.deadline = NEVER;
    return succeeded;
}

const char *db_preamble(const Db *db)
{
    return db->preamble;
}

const char *db_reading_preamble(const Db *db)
{
    return db->reading_preamble;
}

Micros db_timeout(const Db *db)
{
    return db->options.timeout;
}

static bool has_state(const char *state, const char *states)
{
    return strstr(states, state) != NULL;
}

/* Only the primary message: the detail can quote a row. */
bool db_check(Db *db, const PGresult *result, GError **error)
{
    if (result && PQresultStatus(result) != PGRES_FATAL_ERROR)
        return true;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!state) {
        g_autofree char *cause = connect_last_error(db->connection);
        return fail(error, ERROR_UNREACHABLE, "lost the connection to PostgreSQL: %s",
                    db->broken_off ? "no answer in time" : cause);
    }
    if (has_state(state, "OB001"))
        return fail(error, ERROR_FENCED, "%s", message);
    /* Row security has no state of its own, and the message may be translated. */
    if (g_strcmp0(PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION), "check_enable_rls") == 0 ||
        (has_state(state, "42501") &&
         g_strcmp0(PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION), "ExecWithCheckOptions") == 0))
        return fail(error, ERROR_DENIED, "PostgreSQL: %s: have a superuser run `ALTER ROLE \"%s\" BYPASSRLS`", message,
                    PQuser(db->connection));
    if (has_state(state, "42501"))
        return fail(error, ERROR_DENIED, "PostgreSQL: %s; have the owner run `outboxd init --relay %s`", message,
                    PQuser(db->connection));
    if (has_state(state, "3F000 42P01 42703 42883 42804 42809 42846"))
        return fail(error, ERROR_SCHEMA, "PostgreSQL: %s; run `outboxd init`, then `outboxd check`", message);
    if (has_state(state, "57014 55P03 40P01") || g_str_has_prefix(state, "53"))
        return fail(error, ERROR_BUSY, "PostgreSQL: %s", message);
    /* Read-only now: a writable server may be waiting at the same address. */
    if (has_state(state, "25006 55000") || g_str_has_prefix(state, "57P") || g_str_has_prefix(state, "08")) {
        db->broken_off = true;
        return fail(error, ERROR_UNREACHABLE, "PostgreSQL: %s", message);
    }
    return fail(error, ERROR_FAILED, "PostgreSQL: %s", message);
}

static bool send_statement(PGconn *connection, const char *sql, const Params *params)
{
    static const Params none;
    if (!params)
        params = &none;
    return PQsendQueryParams(connection, sql, params->count, NULL, params->values, params->sizes, params->formats, 0);
}

typedef struct {
    const char *sql;
    const Params *params;
    bool is_wanted; /* Its result is the one to return. */
    bool syncs;     /* It ends an implicit transaction, and its failure does not keep the next from running. */
} Statement;

/* All in one write, so that a relay that freezes leaves no transaction open, and a pooler uses one server for all. The
 * last statement syncs. */
static PGresult *run_pipeline(Db *db, const Statement *statements, size_t count, GError **error)
{
    PGconn *connection = db->connection;
    bool succeeded = PQenterPipelineMode(connection);
    for (size_t i = 0; succeeded && i < count; i++)
        succeeded = send_statement(connection, statements[i].sql, statements[i].params) &&
                    (!statements[i].syncs || PQpipelineSync(connection));
    if (!succeeded) {
        db_check(db, NULL, error);
        db->broken_off = true;
        return NULL;
    }
    g_autoptr(PGresult) wanted = NULL;
    for (size_t i = 0; i < count && (succeeded || PQstatus(connection) == CONNECTION_OK); i++) {
        g_autoptr(PGresult) result = PQgetResult(connection);
        succeeded = succeeded && db_check(db, result, error);
        PQclear(PQgetResult(connection));
        g_autoptr(PGresult) sync = statements[i].syncs ? PQgetResult(connection) : NULL;
        succeeded = succeeded && (!statements[i].syncs || db_check(db, sync, error));
        if (statements[i].is_wanted)
            wanted = g_steal_pointer(&result);
    }
    if (!PQexitPipelineMode(connection))
        db->broken_off = true;
    return succeeded ? g_steal_pointer(&wanted) : NULL;
}

static PGresult *ask_in_pipeline(Db *db, const Statement *statements, size_t count, GError **error)
{
    if (!db_enter(db, error))
        return NULL;
    PGresult *result = run_pipeline(db, statements, count, error);
    db_leave(db, result != NULL);
    return result;
}

PGresult *db_query(Db *db, const char *sql, const Params *params, GError **error)
{
    const Statement alone[] = {
        {.sql = BEGIN}, {.sql = db->settings}, {sql, params, .is_wanted = true}, {"COMMIT", .syncs = true}};
    /* The statement before may have left the role's own path; see outboxd.use_roles_search_path. */
    const Statement within[] = {{.sql = CONFINE_NAMES}, {sql, params, .is_wanted = true, .syncs = true}};
    return db->in_transaction ? ask_in_pipeline(db, within, G_N_ELEMENTS(within), error)
                              : ask_in_pipeline(db, alone, G_N_ELEMENTS(alone), error);
}

PGresult *db_query_on_roles_path(Db *db, const char *sql, GError **error)
{
    const Statement statements[] = {{.sql = BEGIN},
                                    {.sql = db->settings},
                                    {.sql = "SET LOCAL search_path TO DEFAULT"},
                                    {sql, .is_wanted = true},
                                    {"COMMIT", .syncs = true}};
    g_assert(!db->in_transaction);
    return ask_in_pipeline(db, statements, G_N_ELEMENTS(statements), error);
}

bool db_run_outside_transaction(Db *db, const char *sql, GError **error)
{
    const Statement statements[] = {
        {sql_session_begin, .syncs = true}, {sql, .is_wanted = true, .syncs = true}, {sql_session_end, .syncs = true}};
    g_autoptr(PGresult) result = ask_in_pipeline(db, statements, G_N_ELEMENTS(statements), error);
    return result != NULL;
}

bool db_execute(Db *db, const char *sql, const Params *params, GError **error)
{
    g_autoptr(PGresult) result = db_query(db, sql, params, error);
    return result != NULL;
}

PGresult *db_ask(Db *db, const char *sql, GError **error)
{
    if (!db_enter(db, error))
        return NULL;
    g_autoptr(PGresult) result = PQexec(db->connection, sql);
    return db_leave(db, db_check(db, result, error)) ? g_steal_pointer(&result) : NULL;
}

bool db_script(Db *db, const char *sql, GError **error)
{
    g_autoptr(PGresult) result = db_ask(db, sql, error);
    return result != NULL;
}

bool db_begin(Db *db, GError **error)
{
    return db->in_transaction = db_script(db, db->preamble, error);
}

bool db_begin_at_snapshot(Db *db, const char *snapshot, GError **error)
{
    g_autofree char *name = sql_quote(snapshot);
    g_autofree char *sql =
        g_strdup_printf("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT %s; %s", name, db->settings);
    return db->in_transaction = db_script(db, sql, error);
}

bool db_commit(Db *db, GError **error)
{
    db->in_transaction = false;
    return db_script(db, "COMMIT", error);
}

const char *result_text(const PGresult *result, int row, int column)
{
    return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

int64_t result_int(const PGresult *result, int row, int column, int64_t if_null)
{
    const char *text = result_text(result, row, column);
    return text ? g_ascii_strtoll(text, NULL, 10) : if_null;
}

bool result_bool(const PGresult *result, int row, int column)
{
    return g_strcmp0(result_text(result, row, column), "t") == 0;
}
