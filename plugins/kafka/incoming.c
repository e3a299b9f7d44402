#include "incoming.h"

#include <inttypes.h>
#include <string.h>

#define TOPIC_HEADER "kafka-topic"

enum {
    TEXT_CHUNK_BYTES = 16 * 1024
};

void incoming_init(Incoming *self, char **id_headers)
{
    *self = (Incoming){
        .id_headers = id_headers,
        .records = g_ptr_array_new_with_free_func((GDestroyNotify)rd_kafka_message_destroy),
        .messages = g_array_new(FALSE, FALSE, sizeof(outboxd_message)),
        .headers = g_array_new(FALSE, FALSE, sizeof(outboxd_header)),
        .positional = g_array_new(FALSE, FALSE, sizeof(guint)),
        .texts = g_string_chunk_new(TEXT_CHUNK_BYTES),
    };
}

void incoming_fini(Incoming *self)
{
    g_strfreev(self->id_headers);
    g_ptr_array_unref(self->records);
    g_array_unref(self->messages);
    g_array_unref(self->headers);
    g_array_unref(self->positional);
    g_string_chunk_free(self->texts);
}

void incoming_clear(Incoming *self)
{
    g_ptr_array_set_size(self->records, 0);
    g_array_set_size(self->messages, 0);
    g_array_set_size(self->headers, 0);
    g_array_set_size(self->positional, 0);
    g_string_chunk_clear(self->texts);
    self->size_bytes = 0;
}

void incoming_truncate(Incoming *self, guint count)
{
    g_ptr_array_set_size(self->records, (gint)count);
    g_array_set_size(self->messages, count);
    while (self->positional->len > 0 && g_array_index(self->positional, guint, self->positional->len - 1) >= count)
        g_array_set_size(self->positional, self->positional->len - 1);
}

static const char *keep(Incoming *self, char *text)
{
    const char *kept = g_string_chunk_insert(self->texts, text);
    g_free(text);
    return kept;
}

/* As the inbox spells other bytes that are no text. */
static char *as_hex(const unsigned char *bytes, size_t size)
{
    GString *hex = g_string_new("\\x");
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(hex, "%02x", bytes[i]);
    return g_string_free(hex, FALSE);
}

static outboxd_bytes id_of(Incoming *self, const rd_kafka_message_t *record, const rd_kafka_headers_t *headers)
{
    for (char **name = self->id_headers; headers && *name; name++) {
        const void *value = NULL;
        size_t size = 0;
        if (!rd_kafka_header_get_last(headers, *name, &value, &size) && size > 0)
            return (outboxd_bytes){value, size};
    }
    /* The timestamp nearly always tells it from what had this offset before the topic was deleted or truncated. */
    g_array_append_val(self->positional, self->messages->len);
    const char *position =
        keep(self, g_strdup_printf("kafka:%s:%" PRId32 ":%" PRId64 ":%" PRId64, rd_kafka_topic_name(record->rkt),
                                   record->partition, record->offset, rd_kafka_message_timestamp(record, NULL)));
    return (outboxd_bytes){position, strlen(position)};
}

static void add_headers(Incoming *self, const rd_kafka_message_t *record, const rd_kafka_headers_t *headers)
{
    const char *name = NULL;
    const void *value = NULL;
    size_t size = 0;
    for (size_t i = 0; headers && !rd_kafka_header_get_all(headers, i, &name, &value, &size); i++) {
        if (strcmp(name, TOPIC_HEADER) == 0)
            continue;
        /* librdkafka ends a value with a NUL, but there may be others inside it. */
        outboxd_header header = {name, value ? value : ""};
        if (strlen(header.value) != size)
            header.value = keep(self, as_hex(value, size));
        g_array_append_val(self->headers, header);
        self->size_bytes += size;
    }
    const outboxd_header topic = {TOPIC_HEADER, rd_kafka_topic_name(record->rkt)};
    g_array_append_val(self->headers, topic);
}

void incoming_add(Incoming *self, rd_kafka_message_t *record)
{
    rd_kafka_headers_t *headers = NULL;
    rd_kafka_resp_err_t error = rd_kafka_message_headers(record, &headers);
    if (error)
        headers = NULL;
    guint headers_before = self->headers->len;
    add_headers(self, record, headers);
    const outboxd_message message = {
        .id = id_of(self, record, headers),
        .key = {record->key, record->key_len},
        .payload = {record->payload, record->len},
        .header_count = self->headers->len - headers_before,
        .defect = error && error != RD_KAFKA_RESP_ERR__NOENT ? "the record's headers cannot be read" : NULL,
    };
    g_array_append_val(self->messages, message);
    g_ptr_array_add(self->records, record);
    self->size_bytes += record->key_len + record->len;
}

static outboxd_message *positional_message(const Incoming *self, size_t index)
{
    return &g_array_index(self->messages, outboxd_message, g_array_index(self->positional, guint, index));
}

static void on_recalled(void *context, size_t index, outboxd_bytes stored, int64_t received_at_us G_GNUC_UNUSED)
{
    Incoming *self = context;
    outboxd_message *message = positional_message(self, index);
    outboxd_bytes payload = message->payload;
    /* Once retention has removed the stored payload, the position and the timestamp must do. */
    if (!stored.data ||
        (stored.size == payload.size && (!payload.size || !memcmp(stored.data, payload.data, payload.size))))
        return;
    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)payload.data, payload.size);
    const char *id = keep(self, g_strconcat(message->id.data, ":", hash, NULL));
    message->id = (outboxd_bytes){id, strlen(id)};
}

bool incoming_resolve_collisions(Incoming *self, const outboxd_host *host)
{
    guint count = self->positional->len;
    g_autofree outboxd_bytes *ids = g_new(outboxd_bytes, count);
    for (guint i = 0; i < count; i++)
        ids[i] = positional_message(self, i)->id;
    if (count > 0 && !host->recall(host, ids, count, on_recalled, self))
        return false;
    g_array_set_size(self->positional, 0);
    return true;
}

const outboxd_message *incoming_messages(Incoming *self)
{
    outboxd_message *messages = (outboxd_message *)self->messages->data;
    const outboxd_header *headers = (const outboxd_header *)self->headers->data;
    for (guint i = 0; i < self->messages->len; i++) {
        messages[i].headers = headers;
        headers += messages[i].header_count;
    }
    return messages;
}

rd_kafka_topic_partition_list_t *incoming_partitions(const Incoming *self)
{
    rd_kafka_topic_partition_list_t *partitions = rd_kafka_topic_partition_list_new(1);
    for (guint i = 0; i < self->records->len; i++) {
        const rd_kafka_message_t *record = self->records->pdata[i];
        const rd_kafka_message_t *next = i + 1 < self->records->len ? self->records->pdata[i + 1] : NULL;
        if (next && next->rkt == record->rkt && next->partition == record->partition)
            continue;
        const char *topic = rd_kafka_topic_name(record->rkt);
        if (!rd_kafka_topic_partition_list_find(partitions, topic, record->partition))
            rd_kafka_topic_partition_list_add(partitions, topic, record->partition);
    }
    return partitions;
}
