/* Tells people how a transport's sends end: the log, and the report that `status` reads. */
#pragma once

#include "daemon/transport.h"

/* A RouteObserver, whose owner is a Feed. */
void outcomes_observe(void *feed, const Event *event, const Fate *fate);
/* Logs the breaker's change, if there was one. */
void outcomes_note_breaker(Transport *transport);
void outcomes_measure_rate(Transport *transport, Micros now);
/* Adds report["transports"][NAME]. */
void outcomes_report(const Transport *transport, json_t *report, Micros now);
