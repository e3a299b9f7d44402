#include "outgoing.h"

#include "number.h"

#include <stdlib.h>

enum {
    /* A header frame without its strings: framing 20, flags 2, table size 4, mode 1, timestamp 8, four lengths. */
    FIXED_PROPERTY_BYTES = 39,
    /* Beside its name and value: their lengths, and the value's kind. */
    FIXED_HEADER_BYTES = 6,
};

void encoder_init(Encoder *encoder, const outboxd_host *host)
{
    *encoder = (Encoder){
        .host = host,
        .exchange = host->option(host, "exchange"),
        .routing_key = host->option(host, "routing_key"),
        .key_header = host->option(host, "key_header"),
        .priority = host->option(host, "priority"),
        .expiration = host->option(host, "expiration"),
        .headers = g_array_new(false, false, sizeof(amqp_table_entry_t)),
    };
}

void encoder_fini(Encoder *encoder)
{
    g_array_unref(encoder->headers);
}

static bool check_number(const outboxd_host *host, const char *option, guint64 most)
{
    const char *text = host->option(host, option);
    if (!text || !*text || strchr(text, '{') || g_ascii_string_to_unsigned(text, 10, 0, most, NULL, NULL))
        return true;
    host->fail(host, option, "expected a whole number up to %" G_GUINT64_FORMAT ", or a template such as {header.%s}",
               most, option);
    return false;
}

bool encoder_check(const outboxd_host *host)
{
    return check_number(host, "priority", UINT8_MAX) && check_number(host, "expiration", UINT32_MAX);
}

G_GNUC_PRINTF(2, 3) static bool refuse(Encoder *encoder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(encoder->problem, sizeof encoder->problem, format, arguments);
    va_end(arguments);
    return false;
}

static bool fits_short_string(Encoder *encoder, const char *what, size_t size)
{
    return size <= SHORT_STRING_MAX ||
           refuse(encoder, "the %s has %zu bytes; AMQP allows %d", what, size, SHORT_STRING_MAX);
}

static bool expand(Encoder *encoder, const char *what, const char *text, const outboxd_event *event, char **result)
{
    const char *problem = NULL;
    size_t size = 0;
    *result = encoder->host->expand(encoder->host, text, event, NULL, OUTBOXD_ESCAPE_NONE, &size, &problem);
    return *result ? fits_short_string(encoder, what, size) : refuse(encoder, "%s: %s", what, problem);
}

Outgoing *outgoing_new(Encoder *encoder, const outboxd_event *event)
{
    Outgoing *outgoing = g_new(Outgoing, 1);
    *outgoing = (Outgoing){.link.data = outgoing, .event = event, .since_us = g_get_monotonic_time()};
    if (expand(encoder, "exchange", encoder->exchange, event, &outgoing->exchange) &&
        expand(encoder, "routing key", encoder->routing_key, event, &outgoing->routing_key))
        return outgoing;
    outgoing_free(outgoing);
    return NULL;
}

void outgoing_free(Outgoing *outgoing)
{
    free(outgoing->exchange);
    free(outgoing->routing_key);
    g_free(outgoing);
}

static amqp_field_value_t string_field(amqp_bytes_t text)
{
    return (amqp_field_value_t){AMQP_FIELD_KIND_UTF8, {.bytes = text}};
}

static amqp_field_value_t header_field(const outboxd_event *event, size_t index)
{
    const char *text = event->headers[index].value;
    switch (event->header_types ? event->header_types[index] : OUTBOXD_HEADER_TEXT) {
    case OUTBOXD_HEADER_NUMBER:
        return number_to_field(text);
    case OUTBOXD_HEADER_BOOLEAN:
        return (amqp_field_value_t){AMQP_FIELD_KIND_BOOLEAN, {.boolean = g_str_equal(text, "true")}};
    default:
        return string_field(amqp_cstring_bytes(text));
    }
}

static void add_header(Encoder *encoder, const char *name, amqp_field_value_t value)
{
    amqp_table_entry_t entry = {amqp_cstring_bytes(name), value};
    g_array_append_val(encoder->headers, entry);
}

/* `*number` is -1 for an event that lacks the template's header, or leaves it empty. */
static bool expand_number(Encoder *encoder, const char *option, const char *text, const outboxd_event *event,
                          gint64 most, gint64 *number)
{
    *number = -1;
    if (!text)
        return true;
    char *value = encoder->host->expand(encoder->host, text, event, NULL, OUTBOXD_ESCAPE_NONE, NULL, NULL);
    bool valid = !value || !*value || g_ascii_string_to_signed(value, 10, 0, most, number, NULL);
    free(value);
    return valid || refuse(encoder, "its %s is no whole number from 0 to %" G_GINT64_FORMAT, option, most);
}

static bool place_numbers(Encoder *encoder, const outboxd_event *event, amqp_basic_properties_t *properties)
{
    gint64 priority = -1;
    gint64 expiration_ms = -1;
    if (!expand_number(encoder, "priority", encoder->priority, event, UINT8_MAX, &priority) ||
        !expand_number(encoder, "expiration", encoder->expiration, event, UINT32_MAX, &expiration_ms))
        return false;
    if (priority >= 0) {
        properties->_flags |= AMQP_BASIC_PRIORITY_FLAG;
        properties->priority = (uint8_t)priority;
    }
    if (expiration_ms >= 0) {
        g_snprintf(encoder->expiration_ms, sizeof encoder->expiration_ms, "%" G_GINT64_FORMAT, expiration_ms);
        properties->_flags |= AMQP_BASIC_EXPIRATION_FLAG;
        properties->expiration = amqp_cstring_bytes(encoder->expiration_ms);
    }
    return true;
}

static bool place_headers(Encoder *encoder, const outboxd_event *event, amqp_basic_properties_t *properties)
{
    bool carries_key = event->key.data && *encoder->key_header;
    g_array_set_size(encoder->headers, 0);
    if (carries_key)
        add_header(encoder, encoder->key_header,
                   string_field((amqp_bytes_t){event->key.size, (void *)event->key.data}));

    for (size_t i = 0; i < event->header_count; i++) {
        const char *name = event->headers[i].name;
        amqp_bytes_t value = amqp_cstring_bytes(event->headers[i].value);
        if (g_ascii_strcasecmp(name, "content-type") == 0) {
            properties->_flags |= AMQP_BASIC_CONTENT_TYPE_FLAG;
            properties->content_type = value;
        } else if (g_ascii_strcasecmp(name, "correlation-id") == 0) {
            properties->_flags |= AMQP_BASIC_CORRELATION_ID_FLAG;
            properties->correlation_id = value;
        } else if (g_str_equal(name, "CC") || g_str_equal(name, "BCC")) {
            return refuse(encoder, "RabbitMQ takes the header %s for routing keys: give it another name", name);
        } else if (!*name) {
            return refuse(encoder, "a header has no name");
        } else if (!fits_short_string(encoder, "name of a header", strlen(name))) {
            return false;
        } else if (!carries_key || !g_str_equal(name, encoder->key_header)) {
            add_header(encoder, name, header_field(event, i));
        }
    }
    properties->headers = (amqp_table_t){(int)encoder->headers->len, (amqp_table_entry_t *)encoder->headers->data};
    return true;
}

static size_t frame_size(const amqp_basic_properties_t *properties)
{
    size_t size = FIXED_PROPERTY_BYTES + properties->message_id.len + properties->type.len +
                  properties->content_type.len + properties->correlation_id.len;
    if (properties->_flags & AMQP_BASIC_PRIORITY_FLAG)
        size++;
    if (properties->_flags & AMQP_BASIC_EXPIRATION_FLAG)
        size += 1 + properties->expiration.len;
    for (int i = 0; i < properties->headers.num_entries; i++) {
        const amqp_table_entry_t *entry = &properties->headers.entries[i];
        /* A number takes up to eight bytes, and has no length of four. */
        size +=
            FIXED_HEADER_BYTES + entry->key.len + (field_is_string(&entry->value) ? entry->value.value.bytes.len : 4);
    }
    return size;
}

bool outgoing_encode(const Outgoing *outgoing, Encoder *encoder, size_t frame_max_bytes,
                     amqp_basic_properties_t *properties)
{
    const outboxd_event *event = outgoing->event;
    *properties = (amqp_basic_properties_t){
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_TIMESTAMP_FLAG |
                  AMQP_BASIC_HEADERS_FLAG | (event->type ? AMQP_BASIC_TYPE_FLAG : 0),
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .message_id = amqp_cstring_bytes(event->id),
        .timestamp = (uint64_t)MAX(event->created_at_us, 0) / G_USEC_PER_SEC,
        .type = event->type ? amqp_cstring_bytes(event->type) : amqp_empty_bytes,
    };
    if (!place_headers(encoder, event, properties) || !place_numbers(encoder, event, properties) ||
        !fits_short_string(encoder, "id", properties->message_id.len) ||
        !fits_short_string(encoder, "type", properties->type.len) ||
        !fits_short_string(encoder, "content-type", properties->content_type.len) ||
        !fits_short_string(encoder, "correlation-id", properties->correlation_id.len))
        return false;

    size_t size = frame_size(properties);
    return size <= frame_max_bytes ||
           refuse(encoder, "the headers are too large: they take %zu bytes, and must fit one frame of %zu", size,
                  frame_max_bytes);
}
