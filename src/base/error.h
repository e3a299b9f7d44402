/* The one way to report a failure: return false or NULL, and set a GError whose message gives cause and remedy. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    ERROR_FAILED,
    ERROR_USAGE,       /* A bad command line or configuration: exit status 2. */
    ERROR_UNREACHABLE, /* The database is away; waiting may help. */
    ERROR_BUSY,        /* The database gave up for want of time, a lock or room; waiting may help. */
    ERROR_DENIED,      /* A grant is missing. */
    ERROR_SCHEMA,      /* A table, column or schema version is not what we need; waiting will not help. */
    ERROR_TABLE,       /* One outbox's table has changed, or is unfit to be read; the others can go on. */
    ERROR_FENCED,      /* This relay's lease was taken over. */
} ErrorCode;

/* Always returns false. */
bool fail(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
bool error_is(const GError *error, ErrorCode code);
