/* The keys and values that Debezium's outbox router and Kafka Connect's converters make of a row, byte for byte: the
 * key's bytes decide its partition. */
#pragma once

#include "core/column_forms.h"
#include "core/event.h"

/* In the order of the words of key_converter and value_converter. */
typedef enum {
    CONVERTER_STRING,
    CONVERTER_JSON,
    CONVERTER_JSON_SCHEMA,
} Converter;

void format_debezium(Converter key_converter, Converter value_converter, ColumnForms forms, GPtrArray *events);
