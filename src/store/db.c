#include "store/db.h"

#include "base/watchdog.h"
#include "store/connect.h"
#include "store/sql_text.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define BEGIN "BEGIN ISOLATION LEVEL READ COMMITTED"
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
    if (db->options.lock_timeout)
        add_setting(calls, statements, "lock_timeout", (int)(db->options.lock_timeout / MILLISECOND));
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
    if (has_state(state, "42501"))
        return fail(error, ERROR_DENIED, "PostgreSQL: %s; have the owner run `outboxd init --relay %s`", message,
                    PQuser(db->connection));
    if (has_state(state, "3F000 42P01 42703 42883"))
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

/* All in one write, so that a relay that freezes leaves no transaction open. */
static PGresult *query_in_own_transaction(Db *db, const char *sql, const Params *params, GError **error)
{
    enum {
        OUR_STATEMENT = 2,
        STATEMENTS = 4
    };
    PGconn *connection = db->connection;
    if (!PQenterPipelineMode(connection) || !send_statement(connection, BEGIN, NULL) ||
        !send_statement(connection, db->settings, NULL) || !send_statement(connection, sql, params) ||
        !send_statement(connection, "COMMIT", NULL) || !PQpipelineSync(connection)) {
        db_check(db, NULL, error);
        db->broken_off = true;
        return NULL;
    }
    g_autoptr(PGresult) ours = NULL;
    bool succeeded = true;
    for (int i = 0; i <= STATEMENTS && (succeeded || PQstatus(connection) == CONNECTION_OK); i++) {
        g_autoptr(PGresult) result = PQgetResult(connection);
        succeeded = succeeded && db_check(db, result, error);
        if (i == OUR_STATEMENT)
            ours = g_steal_pointer(&result);
        if (i < STATEMENTS)
            PQclear(PQgetResult(connection));
    }
    if (!PQexitPipelineMode(connection))
        db->broken_off = true;
    return succeeded ? g_steal_pointer(&ours) : NULL;
}

PGresult *db_query(Db *db, const char *sql, const Params *params, GError **error)
{
    if (!db_enter(db, error))
        return NULL;
    PGresult *result = NULL;
    if (!db->in_transaction) {
        result = query_in_own_transaction(db, sql, params, error);
    } else {
        if (send_statement(db->connection, sql, params))
            result = PQgetResult(db->connection);
        PQclear(PQgetResult(db->connection));
        if (!db_check(db, result, error))
            g_clear_pointer(&result, PQclear);
    }
    db_leave(db, result != NULL);
    return result;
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
