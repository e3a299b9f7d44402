#include "host/format_debezium.h"

#include "base/text.h"

/* What Kafka Connect knows of a column. */
typedef struct {
    enum {
        AS_STRING,
        AS_BASE64,
        AS_NUMBER
    } spelling;
    const char *type;
    bool optional;
    const char *name; /* Of Debezium's semantic type, or NULL. */
} Schema;

static bool is_integer(outboxd_bytes text)
{
    size_t sign = text.size && *text.data == '-', at = sign;
    while (at < text.size && g_ascii_isdigit(text.data[at]))
        at++;
    return at == text.size && at > sign && (text.data[sign] != '0' || text.size == 1);
}

static Schema key_schema(ColumnForms forms, outboxd_bytes key)
{
    static const char *const integers[] = {[KEY_INT16] = "int16", [KEY_INT32] = "int32", [KEY_INT64] = "int64"};
    if (forms.key == KEY_BYTES)
        return (Schema){AS_BASE64, "bytes", forms.key_is_nullable, NULL};
    /* Events written to outboxd.outbox share it with captured ones, and may have any key. */
    if (integers[forms.key] && is_integer(key))
        return (Schema){AS_NUMBER, integers[forms.key], forms.key_is_nullable, NULL};
    return (Schema){AS_STRING, "string", forms.key_is_nullable, forms.key == KEY_UUID ? "io.debezium.data.Uuid" : NULL};
}

static Schema value_schema(ColumnForms forms, const outboxd_event *event)
{
    bool optional = !forms.payload_is_required || !event->payload.data;
    if (event->payload_is_binary)
        return (Schema){AS_BASE64, "bytes", optional, NULL};
    return (Schema){AS_STRING, "string", optional, forms.payload_is_text ? NULL : "io.debezium.data.Json"};
}

static void append_schema(GString *out, Schema schema)
{
    g_string_append(out, "{\"type\":\"");
    g_string_append(out, schema.type);
    g_string_append(out, schema.optional ? "\",\"optional\":true" : "\",\"optional\":false");
    if (schema.name) {
        g_string_append(out, ",\"name\":\"");
        g_string_append(out, schema.name);
        g_string_append(out, "\",\"version\":1");
    }
    g_string_append_c(out, '}');
}

/* Jackson writes a character beyond the basic plane as an escaped surrogate pair, and the others as they are. */
static void append_as_jackson_does(GString *out, outboxd_bytes text)
{
    enum {
        FOUR_BYTE_LEAD = 0xF0
    };
    size_t copied = 0;
    for (size_t at = 0; at + 4 <= text.size; at++) {
        if ((unsigned char)text.data[at] < FOUR_BYTE_LEAD)
            continue;
        text_append_json(out, text.data + copied, at - copied);
        gunichar beyond = g_utf8_get_char(text.data + at) - 0x10000;
        g_string_append_printf(out, "\\u%04X\\u%04X", 0xD800 + (beyond >> 10), 0xDC00 + (beyond & 0x3FF));
        copied = at + 4;
        at += 3;
    }
    text_append_json(out, text.data + copied, text.size - copied);
}

static void append_json_value(GString *out, outboxd_bytes value, Schema schema)
{
    if (!value.data) {
        g_string_append(out, "null");
        return;
    }
    if (schema.spelling == AS_NUMBER) {
        g_string_append_len(out, value.data, (gssize)value.size);
        return;
    }
    g_string_append_c(out, '"');
    if (schema.spelling == AS_BASE64) {
        g_autofree char *base64 = g_base64_encode((const guchar *)value.data, value.size);
        g_string_append(out, base64);
    } else {
        append_as_jackson_does(out, value);
    }
    g_string_append_c(out, '"');
}

static outboxd_bytes convert(GString *out, Converter converter, Schema schema, outboxd_bytes value)
{
    if (converter == CONVERTER_STRING)
        return value;
    g_string_truncate(out, 0);
    if (converter == CONVERTER_JSON_SCHEMA) {
        append_schema(g_string_append(out, "{\"schema\":"), schema);
        g_string_append(out, ",\"payload\":");
    }
    append_json_value(out, value, schema);
    if (converter == CONVERTER_JSON_SCHEMA)
        g_string_append_c(out, '}');
    return (outboxd_bytes){out->str, out->len};
}

static void convert_key(GString *out, Converter converter, ColumnForms forms, outboxd_event *view)
{
    /* An event without a key keeps none: any bytes would put all such events in one order. */
    if (!view->key.data || converter == CONVERTER_STRING)
        return;
    outboxd_bytes key = view->key;
    g_autofree unsigned char *bytes = view->key_is_hex ? g_malloc(key.size / 2) : NULL;
    if (bytes) {
        key = (outboxd_bytes){(const char *)bytes, outboxd_key_from_hex(key, bytes)};
        forms.key = KEY_BYTES;
    }
    view->key = convert(out, converter, key_schema(forms, key), key);
    view->key_is_hex = false;
}

void format_debezium(Converter key_converter, Converter value_converter, ColumnForms forms, GPtrArray *events)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) value = g_string_new(NULL);
    for (unsigned i = 0; i < events->len; i++) {
        Event *event = events->pdata[i];
        event->view.type = NULL;
        if (key_converter == CONVERTER_STRING && value_converter == CONVERTER_STRING)
            continue;
        outboxd_event view = event->view;
        convert_key(key, key_converter, forms, &view);
        view.payload = convert(value, value_converter, value_schema(forms, &view), view.payload);
        view.payload_is_binary &= value_converter == CONVERTER_STRING;
        events->pdata[i] = event_reshape(event, &view);
    }
}
