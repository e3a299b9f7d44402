/* What becomes of an event that was not, or cannot be, delivered. */
#pragma once

#include "core/event.h"
#include "core/gate.h"

typedef enum {
    FATE_REQUEUE, /* Stays in memory, at the head of its key. */
    FATE_WAIT,    /* Parked in the database until its delay is over. */
    FATE_DEAD,    /* Parked until a person acts. */
} FateKind;

typedef struct {
    FateKind kind;
    const char *failure_class; /* Static text. */
    Micros delay;
} Fate;

/* For the verdict of a send: tells the gate, and charges the event what it should pay. */
Fate failure_judge(Event *event, Departure departure, Gate *gate, GRand *random, Micros now);
/* Before a send: FATE_REQUEUE if the event may go. Otherwise its answer says why not. */
Fate failure_screen(Event *event, const Policy *policy, Micros now);

/* Full jitter: uniform in 0..min(cap, base * 2^attempts). */
Micros failure_backoff(const Policy *policy, uint32_t attempts, GRand *random);
