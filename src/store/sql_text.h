/* Statements live in sql/ and are compiled in: sql/read.sql is `sql_read`. They may have {name} placeholders. */
#pragma once

#include "store/embedded_sql.h"

#include <glib.h>
#include <stdint.h>

char *sql_quote(const char *text);
char *sql_quote_name(const char *name);
char *sql_bigint(int64_t number);
/* Of an array of int64_t. */
char *sql_bigint_array(const GArray *numbers);
/* A DO statement, without its semicolon. */
char *sql_do_block(const char *body);

/* Fills placeholders from `fragments` (may be NULL), and from name-value pairs ending with NULL, which win.
 * Both are SQL, so users' text must be quoted first. */
char *sql_fill(const char *sql, GHashTable *fragments, ...) G_GNUC_NULL_TERMINATED;
