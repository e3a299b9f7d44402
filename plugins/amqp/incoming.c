#include "incoming.h"

#include <float.h>
#include <inttypes.h>

Batch *batch_new(const outboxd_host *host)
{
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){
        .id_header = host->option(host, "id_header"),
        .key_header = host->option(host, "key_header"),
        .messages = g_array_new(false, false, sizeof(outboxd_message)),
        .owned = g_ptr_array_new_with_free_func(g_free),
    };
    return batch;
}

void batch_free(Batch *batch)
{
    g_array_unref(batch->messages);
    g_ptr_array_unref(batch->owned);
    g_free(batch);
}

static void *own(Batch *batch, void *memory)
{
    g_ptr_array_add(batch->owned, memory);
    return memory;
}

static outboxd_bytes own_text(Batch *batch, char *text)
{
    size_t size = strlen(text);
    batch->size_bytes += size;
    return (outboxd_bytes){own(batch, text), size};
}

/* Bytes that are no text are spelled as the inbox spells such ids and keys. */
static char *bytes_to_header(amqp_bytes_t bytes)
{
    if (!bytes.len || g_utf8_validate_len(bytes.bytes, bytes.len, NULL))
        return bytes_to_text(bytes);
    GString *hex = g_string_new("\\x");
    for (size_t i = 0; i < bytes.len; i++)
        g_string_append_printf(hex, "%02x", ((const guchar *)bytes.bytes)[i]);
    return g_string_free(hex, false);
}

static bool is_real(const amqp_field_value_t *field)
{
    return field->kind == AMQP_FIELD_KIND_F32 || field->kind == AMQP_FIELD_KIND_F64;
}

static double real_of(const amqp_field_value_t *field)
{
    return field->kind == AMQP_FIELD_KIND_F32 ? field->value.f32 : field->value.f64;
}

/* With the fewest digits that give the same number back: 19.99, not 19.989999999999998. */
static char *real_to_text(const amqp_field_value_t *field)
{
    bool single = field->kind == AMQP_FIELD_KIND_F32;
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        char format[sizeof "%.17g"];
        g_snprintf(format, sizeof format, "%%.%dg", digits);
        double read_back = g_ascii_strtod(g_ascii_formatd(text, sizeof text, format, real_of(field)), NULL);
        if ((single ? (float)read_back : read_back) == real_of(field))
            break;
    }
    return g_strdup(text);
}

/* NULL for what has no plain text form: tables, arrays and void. */
static char *field_to_text(const amqp_field_value_t *field)
{
    switch (field->kind) {
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return bytes_to_header(field->value.bytes);
    case AMQP_FIELD_KIND_BOOLEAN:
        return g_strdup(field->value.boolean ? "true" : "false");
    case AMQP_FIELD_KIND_I8:
        return g_strdup_printf("%d", field->value.i8);
    case AMQP_FIELD_KIND_U8:
        return g_strdup_printf("%u", field->value.u8);
    case AMQP_FIELD_KIND_I16:
        return g_strdup_printf("%d", field->value.i16);
    case AMQP_FIELD_KIND_U16:
        return g_strdup_printf("%u", field->value.u16);
    case AMQP_FIELD_KIND_I32:
        return g_strdup_printf("%" PRId32, field->value.i32);
    case AMQP_FIELD_KIND_U32:
        return g_strdup_printf("%" PRIu32, field->value.u32);
    case AMQP_FIELD_KIND_I64:
        return g_strdup_printf("%" PRId64, field->value.i64);
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return g_strdup_printf("%" PRIu64, field->value.u64);
    case AMQP_FIELD_KIND_F32:
    case AMQP_FIELD_KIND_F64:
        return real_to_text(field);
    case AMQP_FIELD_KIND_DECIMAL:
        return g_strdup_printf("%" PRId32 "e-%u", (int32_t)field->value.decimal.value, field->value.decimal.decimals);
    default:
        return NULL;
    }
}

static amqp_table_t headers_of(const amqp_basic_properties_t *properties)
{
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers : amqp_empty_table;
}

static amqp_field_value_t find_header(const amqp_basic_properties_t *properties, const char *name)
{
    return table_find(headers_of(properties), name);
}

/* An id or a key; absent if the field can be none. Its spelling must never change, since stored ids mark duplicates. */
static outboxd_bytes label_of(Batch *batch, amqp_field_value_t field)
{
    if (field_is_string(&field)) {
        amqp_bytes_t bytes = field.value.bytes;
        batch->size_bytes += bytes.len;
        return (outboxd_bytes){bytes.len ? own(batch, g_memdup2(bytes.bytes, bytes.len)) : "", bytes.len};
    }
    char all_digits[G_ASCII_DTOSTR_BUF_SIZE];
    char *text = is_real(&field) ? g_strdup(g_ascii_dtostr(all_digits, sizeof all_digits, real_of(&field)))
                                 : field_to_text(&field);
    return text ? own_text(batch, text) : (outboxd_bytes){0};
}

static amqp_field_value_t find_id(const Batch *batch, const amqp_basic_properties_t *properties)
{
    if (batch->id_header)
        return find_header(properties, batch->id_header);
    bool has_id = properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG;
    return (amqp_field_value_t){AMQP_FIELD_KIND_UTF8, {.bytes = has_id ? properties->message_id : amqp_empty_bytes}};
}

static void copy_headers(Batch *batch, const amqp_basic_deliver_t *delivery, const amqp_basic_properties_t *properties,
                         outboxd_message *message)
{
    const struct {
        const char *name;
        bool present;
        const amqp_bytes_t *value;
    } facts[] = {
        {"exchange", true, &delivery->exchange},
        {"routing-key", true, &delivery->routing_key},
        {"type", properties->_flags & AMQP_BASIC_TYPE_FLAG, &properties->type},
        {"content-type", properties->_flags & AMQP_BASIC_CONTENT_TYPE_FLAG, &properties->content_type},
        {"content-encoding", properties->_flags & AMQP_BASIC_CONTENT_ENCODING_FLAG, &properties->content_encoding},
        {"correlation-id", properties->_flags & AMQP_BASIC_CORRELATION_ID_FLAG, &properties->correlation_id},
        {"reply-to", properties->_flags & AMQP_BASIC_REPLY_TO_FLAG, &properties->reply_to},
    };
    amqp_table_t table = headers_of(properties);
    outboxd_header *headers = own(batch, g_new(outboxd_header, G_N_ELEMENTS(facts) + (size_t)table.num_entries));
    size_t count = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++) {
        if (facts[i].present && find_header(properties, facts[i].name).kind == AMQP_FIELD_KIND_VOID)
            headers[count++] = (outboxd_header){facts[i].name, own_text(batch, bytes_to_header(*facts[i].value)).data};
    }
    for (int i = 0; i < table.num_entries; i++) {
        const char *name = own_text(batch, bytes_to_text(table.entries[i].key)).data;
        char *value = field_to_text(&table.entries[i].value);
        if (value)
            headers[count++] = (outboxd_header){name, own_text(batch, value).data};
    }
    message->headers = headers;
    message->header_count = count;
}

void batch_add(Batch *batch, const amqp_basic_deliver_t *delivery, const amqp_basic_properties_t *properties,
               GString *body)
{
    outboxd_message message = {.payload.size = body->len};
    message.payload.data = own(batch, g_string_free(body, false));
    copy_headers(batch, delivery, properties, &message);

    message.id = label_of(batch, find_id(batch, properties));
    if (!message.id.size) {
        /* AMQP has nothing else that tells a redelivery from a second message with the same content. */
        message.id = own_text(batch, g_uuid_string_random());
        message.defect = batch->id_header ? "the header that id_header names is missing, empty, a table or an array"
                                          : "the message_id is missing or empty: have the publisher set it, or name "
                                            "a header in id_header";
    }
    message.key = label_of(batch, find_header(properties, batch->key_header));

    g_array_append_val(batch->messages, message);
    batch->size_bytes += message.payload.size;
    batch->last_tag = delivery->delivery_tag;
}
