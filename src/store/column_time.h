/* Columns that hold a moment: a timestamp with a zone, one without, or a count since 1970. */
#pragma once

#include "store/column_record.h"

#define DAY (86400 * SECOND)
/* Where PostgreSQL's timestamps count from. */
#define YEAR_2000 (10957 * DAY)

/* The zone of a table's timestamps that have none. */
typedef struct {
    char *name;
    char *literal;    /* For AT TIME ZONE; NULL where it is the session's zone. */
    bool is_certain;  /* The user stated it, or the server's zone is UTC. */
    GTimeZone *rules; /* NULL if this host does not know the zone. */
} Zone;

/* Clear `zone` whatever the outcome. A zone that a relay was given in PGTZ goes into `record`, for the commands. */
bool zone_resolve(Zone *zone, Db *db, const Table *table, ColumnRecord *record, GError **error);
void zone_clear(Zone *zone);

/* An expression of type timestamptz for `value`, a value of the column. */
char *column_time_read_sql(const TableColumn *column, const char *value, const Zone *zone);
/* What to assign to a timestamp column, for `moment`, an expression of type timestamptz. */
char *column_time_write_sql(const TableColumn *column, const char *moment, const Zone *zone);

/* The same moment as column_time_read_sql gives, in microseconds since 1970, for a value from the WAL. False where the
 * value names none. */
bool column_time_parse(ValueType type, outboxd_bytes printed, const Zone *zone, Micros *time);
/* A date or timestamp of the years 1 to 9999, taken as UTC. */
bool column_time_parse_ordinary(outboxd_bytes printed, Micros *time);
