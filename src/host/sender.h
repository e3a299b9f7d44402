/* A transport's plugin instance on its own thread. The loop hands it batches of events, and gets each event back
 * exactly once, with a verdict, in batches too.
 *
 * The plugin is opened when there is something to send. Closing it is the one way to cancel: whatever it held comes
 * back as cancelled. That happens on request, when the lease runs out, and when the plugin overstays its timeout. */
#pragma once

#include "core/event.h"
#include "host/binding.h"

#include <uv.h>

typedef struct Sender Sender;

typedef struct {
    void (*answered)(void *owner, Event **events, size_t count);
    void (*stopped)(void *owner); /* The sender is gone. */
} SenderHooks;

/* `binding` and `hooks` are borrowed until it has stopped. */
Sender *sender_start(uv_loop_t *loop, const Binding *binding, const SenderHooks *hooks, void *owner);
/* Takes the array. */
void sender_send(Sender *sender, GPtrArray *events);
/* Nothing is sent after this time, even if the loop is not running to say so. Until the first call, nothing is. */
void sender_allow_until(Sender *sender, Micros deadline);
/* Has every event that it was given so far come back soon. */
void sender_cancel(Sender *sender);
void sender_stop(Sender *sender);
