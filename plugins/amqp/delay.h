/* RabbitMQ's delayed-message exchange keeps a message that has the header x-delay, and routes it only later. Until
 * then it has no route, so the broker returns it if it is `mandatory`, and delivers it all the same. Such a message
 * must not be mandatory; on any other exchange it must, or a missing binding would lose it. */
#pragma once

#include "connection.h"
#include "outgoing.h"

/* What the broker has said of its exchanges. */
typedef struct DelayedExchanges {
    Connection connection; /* Of its own, since the question can end a connection. */
    GHashTable *answers;   /* By exchange. */
    gint64 stale_us;
} DelayedExchanges;

void delayed_exchanges_init(DelayedExchanges *self, const outboxd_host *host);
void delayed_exchanges_fini(DelayedExchanges *self);
void delayed_exchanges_forget(DelayedExchanges *self);

/* Sets `outgoing->delayed`, and may ask the broker for that. Returns false if the broker gave no answer; the reason is
 * in `self->connection`. */
bool delayed_exchanges_judge(DelayedExchanges *self, Outgoing *outgoing);
