/* A blocking connection to PostgreSQL, for one thread at a time. It connects when first used and after it broke.
 * Settings are local to each transaction, so nothing is left on a pooler's connections. */
#pragma once

#include "base/clock.h"
#include "config/config.h"
#include "store/params.h"

#include <libpq-fe.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PGresult, PQclear)

/* Where our statements look names up. On the role's own path, anyone who may create a function in `public` could have
 * it called in place of PostgreSQL's, and so run code as our role. */
#define OWN_SEARCH_PATH "pg_catalog, pg_temp"

typedef struct Db Db;

typedef struct {
    const char *purpose; /* Static text, for application_name. */
    const char *url;     /* Stands in for the configured one. */
    Micros timeout;      /* Of each call; 0 for none. The connection is broken off if the server stays silent. */
    bool by_index;       /* Plan as if every table were huge: an outbox is usually analysed while empty. */
    bool only_stores;    /* It calls outboxd.inbox_store, which needs none of our settings but the timeout. */
    bool replication;    /* Takes replication commands, through db_ask and db_script alone. */
    Micros lock_timeout; /* 0 for none. */
} DbOptions;

Db *db_new(Config *config, DbOptions options);
void db_free(Db *db);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Db, db_free)

/* One statement, in one round trip. Outside db_begin it is a transaction of its own. `params` may be NULL. */
PGresult *db_query(Db *db, const char *sql, const Params *params, GError **error);
bool db_execute(Db *db, const char *sql, const Params *params, GError **error);
/* For SQL that the user wrote, and that names things on the role's own search path. Not inside db_begin. */
PGresult *db_query_on_roles_path(Db *db, const char *sql, GError **error);
/* One statement such as CREATE INDEX CONCURRENTLY, with our search path, and free of the role's timeouts. */
bool db_run_outside_transaction(Db *db, const char *sql, GError **error);
/* Any number of statements as they stand, with none of our settings unless inside db_begin. */
bool db_script(Db *db, const char *sql, GError **error);
/* Likewise; returns the last one's result. */
PGresult *db_ask(Db *db, const char *sql, GError **error);
/* Any failure ends the transaction, as does db_free. */
bool db_begin(Db *db, GError **error);
/* Likewise, but it sees only what an exported snapshot does. */
bool db_begin_at_snapshot(Db *db, const char *snapshot, GError **error);
bool db_commit(Db *db, GError **error);

/* For calling libpq directly, within the deadline: db_enter, db_check for each result, db_leave. */
PGconn *db_enter(Db *db, GError **error);
bool db_check(Db *db, const PGresult *result, GError **error);
/* After a failure, rolls back, or drops a connection that is in no state for that. Returns `succeeded`. */
bool db_leave(Db *db, bool succeeded);
/* Statements that open a transaction with our settings. The last returns a row. */
const char *db_preamble(const Db *db);
/* Likewise at a quarter of the cost, with no row, for a transaction whose commit need not be durable. */
const char *db_reading_preamble(const Db *db);

Micros db_timeout(const Db *db);
void db_disconnect(Db *db);
/* From any thread: makes the call in progress fail. */
void db_interrupt(Db *db);

/* NULL, and `if_null`, for SQL's NULL. */
const char *result_text(const PGresult *result, int row, int column);
int64_t result_int(const PGresult *result, int row, int column, int64_t if_null);
bool result_bool(const PGresult *result, int row, int column);
