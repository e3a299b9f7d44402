/* A table of events, described by SQL fragments, so that one set of statements serves every shape of table. */
#pragma once

#include "core/column_forms.h"
#include "store/db.h"

#define NATIVE_OUTBOX_NAME "default"

/* Expressions over the table as `e`, of the type noted. Each must be safe as an operand: no bare operator. */
typedef struct {
    const char *table;    /* Qualified and quoted. */
    const char *sequence; /* Likewise; it numbers the rows. */
    const char *seq;      /* An integer column with an index that covers the pending rows. */
    const char *topic;    /* text, never null */
    /* The rest may be NULL, but for one of the first two. */
    const char *uuid;                           /* uuid: the event's id, unless */
    const char *foreign_id;                     /* text */
    const char *key, *type, *payload, *headers; /* text */
    const char *key_is_hex;                     /* boolean: the key spells a bytea, as \x and hex digits */
    const char *payload_bytes;                  /* bytea */
    const char *created_at, *next_attempt_at;   /* timestamptz */
    const char *scheduled_at;                   /* timestamptz: the event is not late before then */
    const char *attempts;                       /* integer */
    const char *pending;                        /* boolean */
    const char *set_published;                  /* Assignments; without them, delivered rows are deleted. */
    const char *set_failure; /* Assignments from outboxd_attempts, outboxd_next_attempt_at and outboxd_error. */
    /* For corrections: assignments from outboxd_payload (bytea), from outboxd_headers (a jsonb object to merge into
     * the row's own), and from outboxd_id (uuid). */
    const char *set_payload, *set_headers, *set_id;
    const char *birth;       /* numeric: when the row was written, if the table tells that to a fraction of a second */
    const char *columns;     /* name[]: those that the expressions read. NULL for a table that only we alter. */
    const char *expired;     /* boolean: a marked row that is to be deleted */
    const char *set_number;  /* An assignment for pending rows whose seq is 0, which are not read until they get it. */
    const char *schema;      /* The table's, quoted. */
    const char *description; /* Lines for people. */
    ColumnForms forms;
    bool has_unique_numbers;
} OutboxShape;

/* See outboxd.layout_of. */
typedef struct {
    int64_t essentials, columns;
} Layout;

/* Read-only once made, and reference counted. */
typedef struct {
    char *name;             /* For people. */
    char *table;            /* For outboxd.parked and its like. */
    const Section *section; /* NULL for outboxd.outbox. */
    bool has_retry_columns, has_unique_numbers;
    Layout layout;     /* A relay sets it for adopted tables, as it was before their columns were read. */
    ColumnForms forms; /* For outboxd.outbox, a relay sets those of the tables that are captured into it. */
    /* For sql_fill: every field of the shape by its name, and
     * {outbox} and {sequence_name}: literals;  {id}: text;  {lane}: 0 to 63;  {row}: the columns of a read;
     * {numbered}: the row has a seq of its own;  {wait}: microseconds until it is due;  {stored_id}: its id, as
     * indexed;  {fingerprint}: bigint, see outboxd.parked;  {content_hash}: of its key, type and payload;
     * {event_hash}: of all that is sent;  {at_addresses}, {is_parked_row}: see their files;
     * {remove}: DELETE or UPDATE, up to its WHERE;  {record_failure}: a step of park.sql. */
    GHashTable *fragments;
} Outbox;

/* Copies the shape. `section` is borrowed. */
Outbox *outbox_new(const Section *section, const OutboxShape *shape);
Outbox *outbox_ref(Outbox *outbox);
void outbox_unref(Outbox *outbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outbox, outbox_unref)

const char *outbox_fragment(const Outbox *outbox, const char *name);
/* Appends lines for people: the mapping that was found, the order that it can promise, and notes. */
void outbox_describe(const Outbox *outbox, GString *text);
/* Whether the two read and settle their rows in the same way. */
bool outbox_equal(const Outbox *outbox, const Outbox *other);
/* Fails with ERROR_TABLE, naming the outbox. */
bool outbox_fail(const Outbox *outbox, GError **error, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Makes that of an error if a statement failed for want of an adopted table or its columns. Always returns false. */
bool outbox_explain_failure(const Outbox *outbox, GError **error);

/* outboxd.outbox, then one for each Adoption. */
GPtrArray *outboxes_new(const GPtrArray *adoptions);
/* Every table to poll, in that order. Checks the schema's version, and that `init` has prepared them. */
GPtrArray *outboxes_resolve(Db *db, const Config *config, GError **error);
