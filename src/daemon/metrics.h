/* Prometheus's text format. */
#pragma once

#include "daemon/meters.h"

/* `report` is this relay's own, as in its heartbeat. `status` is the database's, or NULL if that did not answer. */
GString *metrics_render(const Meters *meters, json_t *report, json_t *status);
