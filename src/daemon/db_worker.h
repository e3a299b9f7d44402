/* A database connection on a thread of its own. */
#pragma once

#include "base/worker.h"
#include "store/db.h"

typedef struct DbWorker DbWorker;

/* Embed it in the job's data. One job can be submitted again once it is done. */
typedef struct DbJob DbJob;
struct DbJob {
    Job job;
    bool (*run)(void *owner, Db *db, GError **error); /* On the thread. */
    void (*done)(void *owner, const GError *error);   /* On the loop. */
    void *owner;
    bool is_out;
    Micros duration; /* Of its last run. */
    Db *db;
    GError *error;
};

/* `stopped` may be NULL. */
DbWorker *db_worker_start(uv_loop_t *loop, Config *config, DbOptions options, void (*stopped)(void *owner),
                          void *owner);
void db_worker_submit(DbWorker *worker, DbJob *job);
/* Breaks off the statement in progress. Every job is still done before `stopped`. */
void db_worker_stop(DbWorker *worker);

/* The options of a relay's connections. */
DbOptions relay_db_options(const Config *config, const char *purpose);
