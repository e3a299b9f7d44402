/* The SQL that a user writes in pending_when, set_published and published_when. PostgreSQL itself checks it. */
#pragma once

#include "store/table.h"

/* A condition on the table's columns, in PostgreSQL's own spelling: equal conditions come out equal, and every column
 * is one of `e`, so it can stand in any statement. Errors are laid at the setting `key`. */
char *user_sql_condition(Db *db, const Table *table, const char *key, const char *written, GError **error);
/* Such a condition with bare columns, as an index takes it. */
char *user_sql_predicate(Db *db, const Table *table, const char *condition, GError **error);
/* The assignments of set_published, spelled so that they need nothing on the search path. */
char *user_sql_assignments(Db *db, const Table *table, const char *written, GError **error);
bool user_sql_mentions(const char *written, const TableColumn *column);

/* Tries, on a temporary copy of one row, whether `pending` can be an index's predicate and whether `set_published` (may
 * be NULL) ends it. A role that may not create temporary tables learns only whether `set_published` parses. */
bool user_sql_rehearse(Db *db, const Table *table, const char *pending, const char *set_published, GError **error);
