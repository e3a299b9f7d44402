/* Which columns of a user's table make up an event. How rows are ordered and settled is not decided here. */
#pragma once

#include "core/column_forms.h"
#include "store/column_time.h"

#define HEADER_PREFIX "header."

extern const ColumnRole id_role, key_role, type_role, payload_role, headers_role, created_at_role, topic_role, due_role,
    next_attempt_role;

typedef struct {
    const Config *config;
    Table *table;
    ColumnRecord *record;
    Zone zone;
    const TableColumn *id, *payload;
    const TableColumn *key, *type, *headers, *created_at; /* May be NULL. */
    const TableColumn *due, *next_attempt_at;             /* Likewise. An event waits for both. */
    const TableColumn *topic_column;                      /* Where the topic was found by a usual name. */
    char *topic;                                          /* The template, as given or as found. */
    GPtrArray *used;                                      /* Of TableColumn: each one that `sql` reads. */
    /* Expressions over any relation `e` that has the used columns, with their types. They are safe as operands and
     * raise no error, whatever a row holds. NULL where the table has nothing of the kind. */
    struct {
        char *uuid, *foreign_id;       /* One of the two: uuid, text. */
        char *payload, *payload_bytes; /* One of the two: text, bytea. */
        char *topic;                   /* text, never null */
        char *key, *type;              /* text */
        char *headers;                 /* text: with the header.* settings. In a bad row it is no JSON object. */
        char *scheduled_at;            /* timestamptz: the due column alone, which no failure moves */
        char *created_at, *due_at;     /* timestamptz */
        const char *key_is_hex;        /* boolean */
    } sql;
} Mapping;

/* `config` and `section`, one of its outboxes, are borrowed. Fails if the usual names have come to mean other columns
 * than those on record. */
Mapping *mapping_resolve(Db *db, const Config *config, const Section *section, GError **error);
void mapping_free(Mapping *mapping);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mapping, mapping_free)

ColumnForms mapping_forms(const Mapping *mapping);

/* Fails unless it is known well enough for `role` what zone the timestamps of the column `name` are in. */
bool mapping_check_zone(const Mapping *mapping, const ColumnRole *role, const char *name, GError **error);

/* Appends lines for people: which column plays which part, and what is worth knowing about that. */
void mapping_describe(const Mapping *mapping, GString *text);
/* Appends a line that lists the columns which are not among `used`, if there are any. */
void mapping_describe_ignored(const Mapping *mapping, const GPtrArray *used, GString *text);
