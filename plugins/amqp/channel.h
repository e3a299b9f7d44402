/* A channel in confirm mode, and the messages on it that the broker has not answered. */
#pragma once

#include "connection.h"
#include "outgoing.h"

typedef struct Channel {
    amqp_channel_t number;
    bool open;
    /* Each message is followed by an idle request. Its answer shows that the broker took the message, however long
     * the queues take to confirm it. */
    bool echoes;
    unsigned echoes_due;
    uint64_t last_tag;
    GQueue unconfirmed; /* Of Outgoing, by rising tag. */
} Channel;

/* Sends all of a message but its body, and opens the channel if need be. Takes `outgoing`, even if the connection
 * fails. */
void channel_begin(Channel *channel, Connection *connection, Outgoing *outgoing,
                   const amqp_basic_properties_t *properties);
/* Sends up to `most_bytes` more of the newest message's body, and returns how many. */
size_t channel_continue(Channel *channel, Connection *connection, size_t most_bytes);
/* The newest message, if some of its body is unsent. */
Outgoing *channel_unfinished(const Channel *channel);

/* Removes one of the messages that an ack or nack stands for; NULL when none is left. */
Outgoing *channel_take_answered(Channel *channel, uint64_t tag, bool multiple);

void channel_mark_unroutable(Channel *channel, const amqp_basic_return_t *returned,
                             const amqp_basic_properties_t *properties);
