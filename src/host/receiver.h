/* An inbox's plugin instance on its own thread. It is asked to receive over and over, and after a failure it is closed
 * and opened again, with growing pauses. */
#pragma once

#include "host/binding.h"

#include <uv.h>

typedef struct Receiver Receiver;

/* All but `stopped` run on the receiver's thread. */
typedef struct {
    /* With no messages, it shows whether the database would take some. */
    bool (*store)(void *owner, const outboxd_message *messages, size_t count);
    void (*report)(void *owner, uint64_t refused, int64_t lag);
    void (*health)(void *owner, const char *problem); /* NULL: it works again. */
    void (*stopped)(void *owner);                     /* The receiver is gone. */
    bool (*recall)(void *owner, const outboxd_bytes *ids, size_t count, outboxd_found *found, void *context);
} ReceiverHooks;

/* `binding` and `hooks` are borrowed until it has stopped. */
Receiver *receiver_start(uv_loop_t *loop, const Binding *binding, const ReceiverHooks *hooks, void *owner);
/* Lets it store and acknowledge what it has in hand. Does not wait. */
void receiver_stop(Receiver *receiver);
/* Makes a blocked plugin return. */
void receiver_interrupt(Receiver *receiver);
