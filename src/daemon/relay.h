#pragma once

#include "daemon/setup.h"

/* Runs until SIGTERM, or with `drain` until no work is left. Takes `setup`. Returns the exit status, or exits with it
 * if a thread is still stuck when shutdown_timeout is over. */
int relay_run(Setup *setup, bool drain);
