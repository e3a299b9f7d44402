/* Finds a mapping's columns among those of the WAL, which may be older or newer than the mapping. */
#pragma once

#include "store/mapping.h"
#include "store/pgoutput.h"

enum {
    ABSENT = -1
};

/* A column that the mapping reads. */
typedef struct {
    const TableColumn *column; /* NULL where the table has none for the role. */
    const ColumnRole *role;    /* NULL for a column that a template names. */
    bool is_essential;         /* No row can do without it, not even one that is older than the column. */
    /* As in the stream's next rows: */
    int place;
    ValueType type;
} Field;

typedef struct WalColumns WalColumns;

/* `mapping` is borrowed. */
WalColumns *wal_columns_new(const Mapping *mapping);
void wal_columns_free(WalColumns *columns);

/* The field lives as long as `columns`. */
const Field *wal_columns_add(WalColumns *columns, const TableColumn *column, const ColumnRole *role, bool is_essential);
/* Takes a type message. These come before the relation message whose columns have them. */
void wal_columns_learn_type(WalColumns *columns, const PgoutputMessage *type);
/* Sets each field's place and type. Where the columns have changed, it connects to read the catalog. ERROR_SCHEMA if
 * the rows could be misread. */
bool wal_columns_place(WalColumns *columns, const PgoutputMessage *relation, GError **error);
