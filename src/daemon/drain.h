/* Decides when `run --drain` is done. The database has the answer, since other relays may hold some of the work. */
#pragma once

#include "daemon/pipeline.h"

void drain_start(Pipeline *pipeline);
