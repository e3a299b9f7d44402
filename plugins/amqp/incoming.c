#include "incoming.h"

#include <inttypes.h>

void batch_init(Batch *batch, const outboxd_host *host)
{
    *batch = (Batch){
        .id_header = host->option(host, "id_header"),
        .key_header = host->option(host, "key_header"),
        .messages = g_array_new(false, false, sizeof(outboxd_message)),
        .owned = g_ptr_array_new_with_free_func(g_free),
    };
}

void batch_fini(Batch *batch)
{
    g_array_unref(batch->messages);
    g_ptr_array_unref(batch->owned);
}

void batch_clear(Batch *batch)
{
    g_array_set_size(batch->messages, 0);
    g_ptr_array_set_size(batch->owned, 0);
    batch->size_bytes = 0;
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

static bool is_string(const amqp_field_value_t *field)
{
    return field->kind == AMQP_FIELD_KIND_UTF8 || field->kind == AMQP_FIELD_KIND_BYTES;
}

static char *real_to_text(double real)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    return g_strdup(g_ascii_dtostr(text, sizeof text, real));
}

/* NULL for what has no plain text form: tables, arrays and void. */
static char *field_to_text(const amqp_field_value_t *field)
{
    switch (field->kind) {
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return bytes_to_text(field->value.bytes);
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
        return real_to_text(field->value.f32);
    case AMQP_FIELD_KIND_F64:
        return real_to_text(field->value.f64);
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

/* A void field if there is no such header. */
static amqp_field_value_t find_header(const amqp_basic_properties_t *properties, const char *name)
{
    amqp_table_t table = headers_of(properties);
    for (int i = 0; *name && i < table.num_entries; i++) {
        if (bytes_equal(table.entries[i].key, name))
            return table.entries[i].value;
    }
    return (amqp_field_value_t){.kind = AMQP_FIELD_KIND_VOID};
}

/* NULL unless there is an id that survives as text unchanged; mending one could merge two messages. */
static char *find_id(const Batch *batch, const amqp_basic_properties_t *properties)
{
    amqp_field_value_t field = {.kind = AMQP_FIELD_KIND_VOID};
    if (batch->id_header)
        field = find_header(properties, batch->id_header);
    else if (properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG)
        field = (amqp_field_value_t){AMQP_FIELD_KIND_UTF8, {.bytes = properties->message_id}};

    if (is_string(&field) &&
        (field.value.bytes.len == 0 || !g_utf8_validate_len(field.value.bytes.bytes, field.value.bytes.len, NULL)))
        return NULL;
    return field_to_text(&field);
}

static bool is_credential(const char *name)
{
    return g_ascii_strcasecmp(name, "authorization") == 0 || g_ascii_strcasecmp(name, "cookie") == 0;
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
            headers[count++] = (outboxd_header){facts[i].name, own_text(batch, bytes_to_text(*facts[i].value)).data};
    }
    for (int i = 0; i < table.num_entries; i++) {
        const char *name = own_text(batch, bytes_to_text(table.entries[i].key)).data;
        char *value = is_credential(name) ? NULL : field_to_text(&table.entries[i].value);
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

    char *id = find_id(batch, properties);
    if (!id) {
        /* AMQP has nothing else that tells a redelivery from a second message with the same content. */
        id = g_uuid_string_random();
        message.defect = batch->id_header ? "the header that id_header names is missing, empty or not text"
                                          : "the message_id is missing, empty or not text: have the publisher set "
                                            "it, or name a header in id_header";
    }
    message.id = own_text(batch, id);

    amqp_field_value_t key_field = find_header(properties, batch->key_header);
    char *key = field_to_text(&key_field);
    if (key)
        message.key = own_text(batch, key);

    g_array_append_val(batch->messages, message);
    batch->size_bytes += message.payload.size;
    batch->last_tag = delivery->delivery_tag;
}
