/* Which columns of a user's table make up an event. How rows are ordered and settled is not decided here. */
#pragma once

#include "core/column_forms.h"
#include "store/table.h"

typedef struct {
    Table *table;
    const TableColumn *id, *payload;
    const TableColumn *key, *type, *headers, *created_at; /* May be NULL. */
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
        char *created_at;              /* timestamptz */
    } sql;
} Mapping;

/* `section`, one of the configuration's outboxes, is borrowed. */
Mapping *mapping_resolve(Db *db, const Config *config, const Section *section, GError **error);
void mapping_free(Mapping *mapping);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mapping, mapping_free)

ColumnForms mapping_forms(const Mapping *mapping);

/* Appends lines for people: which column plays which part, and what is worth knowing about that. */
void mapping_describe(const Mapping *mapping, GString *text);

/* Whether the section says `capture = logical`. */
bool outbox_is_captured(const Section *section);
