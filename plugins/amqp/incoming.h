/* Delivered AMQP messages, gathered in the form that the inbox stores. */
#pragma once

#include "rabbitmq.h"

#include <outboxd/plugin.h>

typedef struct Batch {
    const char *id_header; /* NULL: the message_id property. */
    const char *key_header;
    GArray *messages; /* Of outboxd_message. */
    GPtrArray *owned; /* All that they point to. */
    size_t size_bytes;
    uint64_t last_tag;
} Batch;

Batch *batch_new(const outboxd_host *host);
void batch_free(Batch *batch);

/* Takes `body`, and copies the rest. */
void batch_add(Batch *batch, const amqp_basic_deliver_t *delivery, const amqp_basic_properties_t *properties,
               GString *body);
