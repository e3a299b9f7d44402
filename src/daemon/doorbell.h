/* Arms the bell (store/bell.h) while the routes from outboxd.outbox sleep, and wakes them when it rings. It only makes
 * the next poll come early, so when it is off or broken, events are late by at most poll_interval. */
#pragma once

#include "daemon/pipeline.h"

Part *doorbell_start(Pipeline *pipeline);
