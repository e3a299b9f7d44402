/* Paces one route's sweep (see Sweep in store/source.h) so that it takes about a hundredth of a connection's time. */
#pragma once

#include "daemon/transport.h"

void sweeper_start(Pipeline *pipeline, Feed *feed);
