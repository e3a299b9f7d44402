#include "channel.h"

enum {
    FRAMING_BYTES = 8
};

/* Does not wait for the answers, which a blocked broker would not give. It acts on frames in order. */
static bool open_channel(Channel *channel, Connection *connection)
{
    channel->open = true;
    channel->last_tag = 0;
    channel->echoes_due = 0;
    return connection_send(connection, channel->number, AMQP_CHANNEL_OPEN_METHOD, &(amqp_channel_open_t){0}) &&
           connection_send(connection, channel->number, AMQP_CONFIRM_SELECT_METHOD, &(amqp_confirm_select_t){0});
}

static void send_part(Channel *channel, Connection *connection, const amqp_frame_t *frame)
{
    if (connection_ok(connection, amqp_send_frame(connection->state, frame)) && channel->echoes &&
        !channel_unfinished(channel))
        connection_send(connection, channel->number, AMQP_BASIC_QOS_METHOD, &(amqp_basic_qos_t){0});
}

/* Not amqp_basic_publish(): that has no deadline, and hears nothing while it waits for room in the socket. */
void channel_begin(Channel *channel, Connection *connection, Outgoing *outgoing,
                   const amqp_basic_properties_t *properties)
{
    g_queue_push_tail_link(&channel->unconfirmed, &outgoing->link);
    if (!channel->open && !open_channel(channel, connection))
        return;
    channel->echoes_due += channel->echoes;
    outgoing->tag = ++channel->last_tag;
    outgoing->since_us = g_get_monotonic_time();

    amqp_basic_publish_t method = {.exchange = amqp_cstring_bytes(outgoing->exchange),
                                   .routing_key = amqp_cstring_bytes(outgoing->routing_key),
                                   .mandatory = !outgoing->delayed};
    amqp_frame_t header = {.frame_type = AMQP_FRAME_HEADER,
                           .channel = channel->number,
                           .payload.properties = {.class_id = AMQP_BASIC_CLASS,
                                                  .body_size = outgoing->event->payload.size,
                                                  .decoded = (void *)properties}};
    if (connection_send(connection, channel->number, AMQP_BASIC_PUBLISH_METHOD, &method))
        send_part(channel, connection, &header);
}

Outgoing *channel_unfinished(const Channel *channel)
{
    Outgoing *newest = channel->unconfirmed.tail ? channel->unconfirmed.tail->data : NULL;
    return newest && newest->sent_bytes < newest->event->payload.size ? newest : NULL;
}

size_t channel_continue(Channel *channel, Connection *connection, size_t most_bytes)
{
    Outgoing *outgoing = channel_unfinished(channel);
    if (!outgoing || !connection->state)
        return 0;
    const outboxd_bytes *body = &outgoing->event->payload;
    size_t size = MIN(most_bytes, (size_t)amqp_get_frame_max(connection->state) - FRAMING_BYTES);
    size = MIN(size, body->size - outgoing->sent_bytes);
    amqp_frame_t fragment = {.frame_type = AMQP_FRAME_BODY,
                             .channel = channel->number,
                             .payload.body_fragment = {size, (char *)body->data + outgoing->sent_bytes}};
    outgoing->sent_bytes += size;
    send_part(channel, connection, &fragment);
    return size;
}

Outgoing *channel_take_answered(Channel *channel, uint64_t tag, bool multiple)
{
    for (GList *link = channel->unconfirmed.head; link; link = link->next) {
        Outgoing *outgoing = link->data;
        if (outgoing->tag > tag)
            break;
        if (multiple || outgoing->tag == tag) {
            g_queue_unlink(&channel->unconfirmed, link);
            return outgoing;
        }
    }
    return NULL;
}

/* A return carries no tag. Should two messages look alike, both are marked: a duplicate is better than a loss. */
void channel_mark_unroutable(Channel *channel, const amqp_basic_return_t *returned,
                             const amqp_basic_properties_t *properties)
{
    bool has_id = properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG;
    for (GList *link = channel->unconfirmed.head; link; link = link->next) {
        Outgoing *outgoing = link->data;
        if ((!has_id || bytes_equal(properties->message_id, outgoing->event->id)) &&
            bytes_equal(returned->routing_key, outgoing->routing_key))
            outgoing->unroutable = true;
    }
}
