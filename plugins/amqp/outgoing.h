/* An event on its way to the broker, and its form as an AMQP message. */
#pragma once

#include "rabbitmq.h"

#include <outboxd/plugin.h>

typedef struct Outgoing {
    GList link; /* In the publisher's waiting queue, then in a channel's. */
    const outboxd_event *event;
    char *exchange;
    char *routing_key;
    gint64 since_us; /* When it joined its queue. */
    uint64_t tag;
    size_t sent_bytes; /* Of the body. */
    bool delayed;      /* Its exchange will route it later. */
    bool unroutable;
} Outgoing;

/* How a section turns events into messages. */
typedef struct Encoder {
    const outboxd_host *host;
    const char *exchange;
    const char *routing_key;
    const char *key_header;
    const char *priority, *expiration; /* Templates, or NULL. */
    GArray *headers;                   /* Scratch space, as is the next. */
    char expiration_ms[sizeof "4294967295"];
    char problem[200];
} Encoder;

void encoder_init(Encoder *encoder, const outboxd_host *host);
void encoder_fini(Encoder *encoder);

/* Validates `priority` and `expiration`. */
bool encoder_check(const outboxd_host *host);

/* These two fail, with the reason in `encoder->problem`, if AMQP cannot carry the event. rabbitmq-c does not check,
 * and would corrupt the stream. `properties` is valid until the next call. */
Outgoing *outgoing_new(Encoder *encoder, const outboxd_event *event);
bool outgoing_encode(const Outgoing *outgoing, Encoder *encoder, size_t frame_max_bytes,
                     amqp_basic_properties_t *properties);

void outgoing_free(Outgoing *outgoing);
