#include "channel.h"

/* Does not wait for the answers, which a blocked broker would not give. It acts on frames in order. */
static bool open_channel(Channel *channel, Connection *connection)
{
    channel->open = true;
    channel->last_tag = 0;
    return connection_send(connection, channel->number, AMQP_CHANNEL_OPEN_METHOD, &(amqp_channel_open_t){0}) &&
           connection_send(connection, channel->number, AMQP_CONFIRM_SELECT_METHOD, &(amqp_confirm_select_t){0});
}

void channel_publish(Channel *channel, Connection *connection, Outgoing *outgoing,
                     const amqp_basic_properties_t *properties)
{
    g_queue_push_tail_link(&channel->unconfirmed, &outgoing->link);
    if (!channel->open && !open_channel(channel, connection))
        return;
    outgoing->tag = ++channel->last_tag;
    outgoing->since_us = g_get_monotonic_time();

    const outboxd_bytes *payload = &outgoing->event->payload;
    const bool mandatory = true;
    const bool immediate = false;
    connection_ok(connection,
                  amqp_basic_publish(connection->state, channel->number, amqp_cstring_bytes(outgoing->exchange),
                                     amqp_cstring_bytes(outgoing->routing_key), mandatory, immediate, properties,
                                     (amqp_bytes_t){payload->size, (void *)payload->data}));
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
