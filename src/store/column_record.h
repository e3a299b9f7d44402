/* Which column had which role when a relay last started on a table. Columns that are found by their usual names can
 * turn into others through a migration, and nothing but this record would tell. It is kept in outboxd.origin. */
#pragma once

#include "store/table.h"

typedef struct ColumnRecord ColumnRecord;

/* Reads what is stored, if anything, and begins the record of the present mapping. `table` is borrowed. */
ColumnRecord *column_record_read(Db *db, const Table *table, GError **error);
bool column_record_write(const ColumnRecord *record, Db *db, GError **error);
void column_record_free(ColumnRecord *record);

/* How a role may change, and how the section would settle a doubt. */
typedef struct {
    const ColumnRole *role;
    bool is_named;          /* The section says which column it is. */
    bool may_appear;        /* Where there was none, a column may take the role without being asked for. */
    const char *line;       /* With {c} for a column's name. NULL for `KEY = {c}`. */
    const char *without;    /* The line for having no such column. NULL where there must be one. */
    const char *if_without; /* A warning to follow that line. May be NULL. */
} RoleTerms;

/* `*column` is the one that the section or the usual names give, or NULL. It becomes the recorded one if that was only
 * renamed. Any other change is an error that gives the line to add. */
bool column_record_review(ColumnRecord *record, const RoleTerms *terms, const TableColumn **column, GError **error);
/* table_find_column, then the review, for a role that need not have a column. */
bool column_record_find(ColumnRecord *record, const ColumnRole *role, bool may_appear, const TableColumn **column,
                        GError **error);

/* After the review: the names that the role's column had before, the oldest first, up to a NULL. */
const char *column_record_former_name(const ColumnRecord *record, const ColumnRole *role, size_t index);
/* The name under which the role's column was first recorded, or NULL. */
const char *column_record_first_name(const ColumnRecord *record, const ColumnRole *role);
/* The number of the column that last had this name, even if it is gone; or 0. */
int column_record_number(const ColumnRecord *record, const char *name);
/* Records the zone `given`, or keeps the recorded one if that is NULL. Returns it; NULL for none. */
const char *column_record_zone(ColumnRecord *record, const char *given);
