/* A table of events, described by SQL fragments, so that one set of statements serves every shape of table. */
#pragma once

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
    const char *payload_bytes;                  /* bytea */
    const char *created_at, *next_attempt_at;   /* timestamptz */
    const char *attempts;                       /* integer */
    const char *pending;                        /* boolean */
    const char *set_published;                  /* Assignments; without them, delivered rows are deleted. */
    const char *set_failure; /* Assignments from outboxd_attempts, outboxd_next_attempt_at and outboxd_error. */
    /* For corrections: assignments from outboxd_payload (bytea), from outboxd_headers (a jsonb object to merge into
     * the row's own), and from outboxd_id (uuid). */
    const char *set_payload, *set_headers, *set_id;
} OutboxShape;

/* Read-only once made, and reference counted. */
typedef struct {
    char *name;             /* For people. */
    char *table;            /* For outboxd.parked and its like. */
    const Section *section; /* NULL for outboxd.outbox. */
    bool has_retry_columns;
    /* For sql_fill: every field of the shape by its name, and
     * {outbox} and {sequence_name}: literals;  {id}: text;  {lane}: 0 to 63;  {row}: the columns of a read;
     * {remove}: DELETE or UPDATE, up to its WHERE;  {record_failure}: a step of park.sql. */
    GHashTable *fragments;
} Outbox;

/* Copies the shape. `section` is borrowed. */
Outbox *outbox_new(const Section *section, const OutboxShape *shape);
Outbox *outbox_ref(Outbox *outbox);
void outbox_unref(Outbox *outbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outbox, outbox_unref)

const char *outbox_fragment(const Outbox *outbox, const char *name);

/* Checks the schema's version. Returns every table to poll, outboxd.outbox first. */
GPtrArray *outboxes_resolve(Db *db, const Config *config, GError **error);
