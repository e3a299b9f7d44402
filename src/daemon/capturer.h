/* Runs one capture on a thread of its own. Of all relays, the one that holds the first lane streams. */
#pragma once

#include "daemon/pipeline.h"
#include "store/capture.h"

Part *capturer_start(Pipeline *pipeline, const Capture *capture);
