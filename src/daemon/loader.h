/* Resolves a Setup against its database, off the loop. */
#pragma once

#include "daemon/db_worker.h"
#include "daemon/setup.h"

/* Start it zeroed. When `job.is_out` is false, either `setup->outboxes` or `error` is set. */
typedef struct {
    Setup *setup;
    DbWorker *worker;
    DbJob job;
    GError *error;
} Loader;

/* Takes `setup`. */
void loader_start(Loader *loader, uv_loop_t *loop, Setup *setup);
void loader_try_again(Loader *loader);
/* Returns the setup. Only while the job is not out. */
Setup *loader_finish(Loader *loader);
