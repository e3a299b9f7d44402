/* How a table declares its key and payload. Debezium's JSON records spell that out, so it decides their bytes. */
#pragma once

#include <stdbool.h>

typedef enum {
    KEY_TEXT,
    KEY_UUID,
    KEY_INT16,
    KEY_INT32,
    KEY_INT64,
    KEY_BYTES,
} KeyForm;

/* All zero for Debezium's standard table: a text key that is not null, and a nullable jsonb payload. */
typedef struct {
    KeyForm key;
    bool key_is_nullable, payload_is_required, payload_is_text;
} ColumnForms;

static inline bool column_forms_equal(ColumnForms a, ColumnForms b)
{
    return a.key == b.key && a.key_is_nullable == b.key_is_nullable && a.payload_is_required == b.payload_is_required &&
           a.payload_is_text == b.payload_is_text;
}
