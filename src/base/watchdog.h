/* Deadlines for blocking calls: a background thread breaks whichever call overstays. */
#pragma once

#include "base/clock.h"

#include <stdatomic.h>

typedef struct {
    /* On the watchdog's thread, or that of watch_fire. Must not block. */
    void (*expired)(void *owner);
    void *owner;
    _Atomic Micros deadline; /* Store to it to arm the watch, and NEVER to disarm it. */
} Watch;

/* Starts disarmed. `expired` can only be called between these two. Removing twice is harmless. */
void watch_add(Watch *watch, void (*expired)(void *owner), void *owner);
void watch_remove(Watch *watch);
/* From any thread: expires the watch now, if it is added and armed. */
void watch_fire(Watch *watch);
