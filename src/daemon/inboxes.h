/* The daemon's inboxes, across reloads, and the one thread that keeps house for them all.
 *
 * An inbox whose settings are the same after a reload runs on. The others stop, and only when all of those have do the
 * new ones start, since they may need the same port or queue. */
#pragma once

#include "daemon/setup.h"

#include <uv.h>

typedef struct Inboxes Inboxes;

Inboxes *inboxes_new(uv_loop_t *loop);
/* Not after inboxes_stop. */
void inboxes_apply(Inboxes *inboxes, const Setup *setup);
/* Does not wait, and may be repeated. When all have stopped, they are freed and `*slot` is set to NULL. */
void inboxes_stop(Inboxes **slot);
