/* Reads the database's figures for /metrics: only when a scrape asks, and on a connection of its own. */
#pragma once

#include "daemon/pipeline.h"

Part *census_start(Pipeline *pipeline);
