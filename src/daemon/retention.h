/* Deletes what has been kept long enough. */
#pragma once

#include "daemon/pipeline.h"

/* Adds a part for each limit that the configuration sets. */
void retention_start(Pipeline *pipeline);
