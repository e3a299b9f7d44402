/* Consumed records that wait to be stored, in the form that the host takes. */
#pragma once

#include <glib.h>
#include <librdkafka/rdkafka.h>
#include <outboxd/plugin.h>

typedef struct Incoming {
    char **id_headers; /* The first of these that a record has is its id. */
    GPtrArray *records;
    GArray *messages;
    GArray *headers;    /* Of all messages, back to back. */
    GArray *positional; /* Of guint: the messages whose ids are made from their positions. */
    GStringChunk *texts;
    size_t size_bytes;
} Incoming;

/* Takes `id_headers`. */
void incoming_init(Incoming *self, char **id_headers);
void incoming_fini(Incoming *self);

/* Takes the record. */
void incoming_add(Incoming *self, rd_kafka_message_t *record);

/* A topic that was created again can repeat a position, even with its timestamp. This gives a record a longer id if the
 * inbox holds another payload under its position. Returns false if the database did not answer. */
bool incoming_resolve_collisions(Incoming *self, const outboxd_host *host);

/* One for each record, valid until the next change. */
const outboxd_message *incoming_messages(Incoming *self);

/* Those that the records come from. The caller frees the list. */
rd_kafka_topic_partition_list_t *incoming_partitions(const Incoming *self);

/* Drops all but the first `count` records. Add none before the next `incoming_clear`. */
void incoming_truncate(Incoming *self, guint count);

void incoming_clear(Incoming *self);
