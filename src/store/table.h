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
    COLUMN_MOMENT = COLUMN_TIME | COLUMN_INTEGER, /* An integer counts from 1970. */
} ColumnKind;

/* The types whose values are not simply passed on as PostgreSQL prints them. */
typedef enum {
    BASE_OTHER,
    BASE_BOOLEAN,
    BASE_BYTES,
    BASE_PADDED, /* char(n) */
    BASE_INTEGER,
    BASE_NUMERIC,
    BASE_MONEY,
    BASE_DATE,
    BASE_TIMESTAMP,
    BASE_TIMESTAMPTZ,
} BaseType;

enum {
    MOST_SECOND_DIGITS = 6
};

typedef struct {
    BaseType base;
    int second_digits; /* A timestamp's precision. */
} ValueType;

/* By the name of one of PostgreSQL's own types, which may be NULL, and its modifier. */
ValueType value_type(const char *name, int modifier);
/* The name for a type's id, or NULL if it is a BASE_OTHER or a user's. */
const char *value_type_name(uint32_t id);

typedef struct {
    char *name;   /* Exact. */
    char *quoted; /* For SQL. */
    char *type;   /* As declared, for SQL and for people. */
    ColumnKind kind;
    ValueType value;
    uint32_t type_id;
    int number; /* It outlasts a rename, and is never used again in this table. */
    bool not_null, has_default, unique, is_generated;
    char *sequence;          /* Qualified and quoted; NULL unless an insert draws the column from one. */
    bool sequence_rises;     /* By one, with no cache and no cycle. */
    int64_t most_characters; /* 0 for no limit. */
} TableColumn;

typedef struct {
    const Section *section;
    char *name;      /* Qualified and quoted. */
    char *schema;    /* Quoted. */
    char *bare_name; /* Exact, with no schema. */
    uint32_t oid;
    bool partitioned;
    bool has_children;  /* It is partitioned, or inherited from. */
    GPtrArray *columns; /* Of TableColumn, in the table's order. */
} Table;

/* Whether the section says `capture = logical`. */
bool outbox_is_captured(const Section *section);

/* `section` is borrowed. */
Table *table_read(Db *db, const Section *section, GError **error);
void table_free(Table *table);

/* By its exact name, or NULL. */
const TableColumn *table_column(const Table *table, const char *name);
const TableColumn *table_column_numbered(const Table *table, int number);
/* By name, but a missing column is an error in the setting `key`. */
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
bool name_is_among(const char *name, const char *names);
bool role_has_usual_name(const ColumnRole *role, const char *name);
/* Appends a line for people, unless `column` is NULL. */
void column_describe(const TableColumn *column, const char *part, GString *text);
