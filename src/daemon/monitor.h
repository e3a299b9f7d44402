/* Serves /metrics, /healthz and /readyz. It runs on the loop, so an answer to /healthz proves that the loop turns.
 * A scrape is suspended until the census has fresh figures from the database, or has taken too long. */
#pragma once

#include "daemon/pipeline.h"

typedef struct Monitor Monitor;

/* What can be checked of `listen` without binding it. */
bool monitor_check(const Section *daemon, GError **error);
/* Makes `*slot` the monitor that the section asks for, which may be the one that it is, or NULL. After a failure the
 * old address is still served. */
bool monitor_configure(Monitor **slot, uv_loop_t *loop, Meters *meters, const Section *daemon, GError **error);
/* Before the pipeline's step. `pipeline` may be NULL; `why_not_ready` is if the relay is ready. Returns when to be
 * called again. */
Micros monitor_step(Monitor *monitor, const Pipeline *pipeline, const char *why_not_ready, Micros now);
/* It is freed on the loop's next turn. */
void monitor_stop(Monitor *monitor);
