#include "host/format_debezium.h"

#include "base/text.h"

#define KEY_SCHEMA "{\"type\":\"string\",\"optional\":false}"
#define JSON_SCHEMA "{\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Json\",\"version\":1}"
#define BYTES_SCHEMA "{\"type\":\"bytes\",\"optional\":true}"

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

static void append_json_value(GString *out, outboxd_bytes value, bool is_binary)
{
    if (!value.data) {
        g_string_append(out, "null");
        return;
    }
    g_string_append_c(out, '"');
    if (is_binary) {
        g_autofree char *base64 = g_base64_encode((const guchar *)value.data, value.size);
        g_string_append(out, base64);
    } else {
        append_as_jackson_does(out, value);
    }
    g_string_append_c(out, '"');
}

static outboxd_bytes convert(GString *out, Converter converter, const char *schema, outboxd_bytes value, bool is_binary)
{
    if (converter == CONVERTER_STRING)
        return value;
    g_string_truncate(out, 0);
    if (converter == CONVERTER_JSON_SCHEMA)
        g_string_append(g_string_append(g_string_append(out, "{\"schema\":"), schema), ",\"payload\":");
    append_json_value(out, value, is_binary);
    if (converter == CONVERTER_JSON_SCHEMA)
        g_string_append_c(out, '}');
    return (outboxd_bytes){out->str, out->len};
}

void format_debezium(Converter key_converter, Converter value_converter, GPtrArray *events)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) value = g_string_new(NULL);
    for (unsigned i = 0; i < events->len; i++) {
        Event *event = events->pdata[i];
        event->view.type = NULL;
        if (key_converter == CONVERTER_STRING && value_converter == CONVERTER_STRING)
            continue;
        outboxd_event view = event->view;
        /* An event without a key keeps none: any bytes would put all such events in one order. */
        if (view.key.data)
            view.key = convert(key, key_converter, KEY_SCHEMA, view.key, false);
        view.payload = convert(value, value_converter, view.payload_is_binary ? BYTES_SCHEMA : JSON_SCHEMA,
                               view.payload, view.payload_is_binary);
        view.payload_is_binary &= value_converter == CONVERTER_STRING;
        events->pdata[i] = event_reshape(event, &view);
    }
}
