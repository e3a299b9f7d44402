#include "daemon/db_worker.h"

struct DbWorker {
    Worker *worker;
    Db *db;
    void (*stopped)(void *owner);
    void *owner;
};

static void on_stopped(void *owner)
{
    DbWorker *worker = owner;
    db_free(worker->db);
    if (worker->stopped)
        worker->stopped(worker->owner);
    g_free(worker);
}

DbWorker *db_worker_start(uv_loop_t *loop, Config *config, DbOptions options, void (*stopped)(void *owner), void *owner)
{
    static const WorkerHooks hooks = {.stopped = on_stopped};
    DbWorker *worker = g_new(DbWorker, 1);
    *worker = (DbWorker){.db = db_new(config, options), .stopped = stopped, .owner = owner};
    worker->worker = worker_start(loop, options.purpose, &hooks, worker);
    return worker;
}

static void run_job(Job *base)
{
    DbJob *job = (DbJob *)base;
    Micros started = clock_now();
    job->run(job->owner, job->db, &job->error);
    job->duration = clock_now() - started;
}

static void finish_job(Job *base)
{
    DbJob *job = (DbJob *)base;
    g_autoptr(GError) error = g_steal_pointer(&job->error);
    job->is_out = false;
    job->done(job->owner, error);
}

void db_worker_submit(DbWorker *worker, DbJob *job)
{
    job->job = (Job){.run = run_job, .done = finish_job};
    job->db = worker->db;
    job->is_out = true;
    worker_submit(worker->worker, &job->job);
}

void db_worker_stop(DbWorker *worker)
{
    db_interrupt(worker->db);
    worker_stop(worker->worker);
}

DbOptions relay_db_options(const Config *config, const char *purpose)
{
    return (DbOptions){
        .purpose = purpose, .timeout = section_number(config->database, "timeout") * MILLISECOND, .by_index = true};
}
