/* A thread for calls that block. The loop submits jobs; each runs on the thread, in order, and is then done on the
 * loop. Between jobs the thread sleeps, or calls its owner's `wait` to do work of its own. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* Embed it as the first member of the job's data. It stays the submitter's, who must keep it until `done`. */
typedef struct Job Job;
struct Job {
    void (*run)(Job *job);
    void (*done)(Job *job); /* If NULL, `run` has the last word on the job. */
    Job *next;
};

typedef struct Worker Worker;

typedef struct {
    /* On the thread, whenever no job waits. Should return soon after `wake_fd` turns readable. */
    void (*wait)(void *owner, int wake_fd);
    /* On the thread, as its last act. */
    void (*finish)(void *owner);
    /* On the loop, after every job was done. The worker is gone. */
    void (*stopped)(void *owner);
} WorkerHooks;

/* `hooks` must outlive the worker; each may be NULL. */
Worker *worker_start(uv_loop_t *loop, const char *name, const WorkerHooks *hooks, void *owner);
void worker_submit(Worker *worker, Job *job);
/* From the thread: has `job->done` called on the loop. */
void worker_reply(Worker *worker, Job *job);
/* Ends the thread after the jobs submitted so far. Does not wait. */
void worker_stop(Worker *worker);

int worker_wake_fd(const Worker *worker);
/* For `wait` hooks. Returns whether `wake_fd` is readable. */
bool worker_sleep(int wake_fd, int timeout_ms);
