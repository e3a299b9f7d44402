/* How a column's value becomes text in an event. Each type has one spelling, whatever the server's settings. It is
 * made by SQL for rows that are read from a table, and by C for rows from the WAL, so the two stand side by side. */
#pragma once

#include "store/table.h"

/* For the replication connection: the settings under which outboxd.spelled prints values. */
#define SPELLING_SETTINGS                                                                                              \
    "SET search_path = " OWN_SEARCH_PATH "; SET DateStyle = 'ISO, MDY'; SET TimeZone = 'UTC'; "                        \
    "SET IntervalStyle = postgres; SET extra_float_digits = 1; SET bytea_output = hex; SET lc_monetary = 'C'; "

typedef enum {
    DIALECT_PLAIN,
    DIALECT_DEBEZIUM, /* Dates and timestamps are as Debezium puts them in headers. */
} Dialect;

/* An expression of type text, which is null where `value` is. */
char *spelling_sql(const TableColumn *column, const char *value, Dialect dialect);
/* `printed` is a value as PostgreSQL prints it under SPELLING_SETTINGS. The result may lie in `buffer`. */
outboxd_bytes spelling_of(ValueType type, outboxd_bytes printed, Dialect dialect, GString *buffer);

/* A condition over the expression `topic`: its events go to a transport with `format = debezium`. It is exactly "true"
 * or "false" where all transports agree. */
char *dialect_is_debezium_sql(const Config *config, const char *topic);
Dialect dialect_of_topic(const Config *config, const char *topic);
bool transport_is_debezium(const TransportConfig *transport);
