/* A channel in confirm mode, and the messages on it that the broker has not answered. */
#pragma once

#include "connection.h"
#include "outgoing.h"

typedef struct Channel {
    amqp_channel_t number;
    bool open;
    uint64_t last_tag;
    GQueue unconfirmed; /* Of Outgoing, by rising tag. */
} Channel;

/* Takes `outgoing`, even if the connection fails. Opens the channel if need be. */
void channel_publish(Channel *channel, Connection *connection, Outgoing *outgoing,
                     const amqp_basic_properties_t *properties);

/* Removes one of the messages that an ack or nack stands for; NULL when none is left. */
Outgoing *channel_take_answered(Channel *channel, uint64_t tag, bool multiple);

void channel_mark_unroutable(Channel *channel, const amqp_basic_return_t *returned,
                             const amqp_basic_properties_t *properties);
