/* What the catalog says of the table that an [outbox] section names, and how a column is found in it. */
#pragma once

#include "store/db.h"

/* Bits, so that a set of them is one number. A domain counts as its base type. */
typedef enum {
    COLUMN_TEXT = 1 << 0,
    COLUMN_JSON = 1 << 1, /* json or jsonb */
    COLUMN_XML = 1 << 2,
    COLUMN_BYTES = 1 << 3,
    COLUMN_UUID = 1 << 4,
    COLUMN_INTEGER = 1 << 5,
    COLUMN_BOOLEAN = 1 << 6,
    COLUMN_TIME = 1 << 7, /* A timestamp, with or without a zone. */
    COLUMN_ENUM = 1 << 8,
    COLUMN_OTHER = 1 << 9,
    COLUMN_ANY = (1 << 10) - 1,
} ColumnKind;

typedef struct {
    char *name;   /* Exact. */
    char *quoted; /* For SQL. */
    char *type;   /* As declared, for SQL and for people. */
    ColumnKind kind;
    bool not_null, has_default, unique;
    char *sequence;          /* Qualified and quoted; NULL unless an insert draws the column from one. */
    bool sequence_rises;     /* By one, with no cache and no cycle. */
    int64_t most_characters; /* 0 for no limit. */
} TableColumn;

typedef struct {
    const Section *section;
    char *name;      /* Qualified and quoted. */
    char *schema;    /* Quoted. */
    char *bare_name; /* Exact, with no schema. */
    bool partitioned;
    bool has_children;  /* It is partitioned, or inherited from. */
    GPtrArray *columns; /* Of TableColumn, in the table's order. */
} Table;

/* `section` is borrowed. */
Table *table_read(Db *db, const Section *section, GError **error);
void table_free(Table *table);

/* By its exact name, or NULL. */
const TableColumn *table_column(const Table *table, const char *name);
/* Likewise, but a missing column is an error in the setting `key`. */
const TableColumn *table_require_column(const Table *table, const char *key, const char *name, GError **error);

/* A job that a column may have. */
typedef struct {
    const char *key;   /* The setting that names the column, or says with an empty value that there is none. */
    ColumnKind kinds;  /* Those that can do the job, */
    const char *types; /* and the same for people. */
    /* Usual names, in lower case and without underscores, separated by spaces. The first list with a match wins. */
    const char *names[3];
} ColumnRole;

/* `*column` is NULL if none has the role. Two equally likely ones are an error, or, for a role with no key, none. */
bool table_find_column(const Table *table, const ColumnRole *role, const TableColumn **column, GError **error);
/* Whether the column has one of `names`, a list as in ColumnRole. */
bool column_is_named(const TableColumn *column, const char *names);
/* Appends a line for people, unless `column` is NULL. */
void column_describe(const TableColumn *column, const char *part, GString *text);
