/* One [inbox] section at work: a receiver, whose thread also does the storing, and the figures that it gathers. */
#pragma once

#include "host/binding.h"
#include "store/db.h"

#include <uv.h>

typedef struct Inbox Inbox;

/* Starts nothing. `binding` is copied; without one the inbox has only its housekeeping. */
Inbox *inbox_new(Config *config, const Section *section, const Binding *binding);
/* Only before it has started, or after it has stopped. */
void inbox_free(Inbox *inbox);
/* Whether the two have the same settings, so that one may stand in for the other. */
bool inbox_equal(const Inbox *inbox, const Inbox *other);

/* `stopped` is called on the loop, unless the inbox has no receiver to wait for. */
void inbox_start(Inbox *inbox, uv_loop_t *loop, void (*stopped)(void *owner), void *owner);
void inbox_stop(Inbox *inbox);
/* Call it about once a second. It breaks off what keeps a stopping inbox from ending. */
void inbox_tick(Inbox *inbox);
bool inbox_is_stopping(const Inbox *inbox);
bool inbox_has_stopped(const Inbox *inbox);

/* On one other thread: publishes the figures, and unless this is the `last` time, does a step of retention. */
bool inbox_keep_house(Inbox *inbox, Db *db, bool last, bool *more, GError **error);
