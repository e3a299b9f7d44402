/* Consumed records that wait to be stored, in the form that the host takes. */
#ifndef KAFKA_INCOMING_H
#define KAFKA_INCOMING_H

#include <glib.h>
#include <librdkafka/rdkafka.h>
#include <outboxd/plugin.h>

typedef struct incoming {
    char **id_headers; /* The first of these that a record has is its id. */
    GPtrArray *records;
    GArray *messages;
    GArray *headers; /* Of all messages, back to back. */
    GStringChunk *texts;
    size_t size_bytes;
} incoming;

/* Takes `id_headers`. */
void incoming_init(incoming *self, char **id_headers);
void incoming_fini(incoming *self);

/* Takes the record. */
void incoming_add(incoming *self, rd_kafka_message_t *record);

/* One for each record, valid until the next change. */
const outboxd_message *incoming_messages(incoming *self);

/* The offset that follows each partition's last record. The caller frees the list. */
rd_kafka_topic_partition_list_t *incoming_next_offsets(const incoming *self);

void incoming_clear(incoming *self);

#endif
