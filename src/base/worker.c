#include "base/worker.h"

#include <glib.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct {
    Job *first, *last;
} JobList;

struct Worker {
    uv_async_t replied;
    uv_thread_t thread;
    char name[16];
    const WorkerHooks *hooks;
    void *owner;
    int wake_fd;

    uv_mutex_t lock; /* Guards the rest. */
    JobList submitted, replies;
    bool stopping, finished;
};

/* Returns whether the list was empty. */
static bool append(Worker *worker, JobList *list, Job *job)
{
    job->next = NULL;
    uv_mutex_lock(&worker->lock);
    bool was_empty = !list->first;
    *(was_empty ? &list->first : &list->last->next) = job;
    list->last = job;
    uv_mutex_unlock(&worker->lock);
    return was_empty;
}

static Job *take_all(Worker *worker, JobList *list, const bool *flag, bool *flag_was_set)
{
    uv_mutex_lock(&worker->lock);
    Job *jobs = g_steal_pointer(&list->first);
    *flag_was_set = *flag;
    uv_mutex_unlock(&worker->lock);
    return jobs;
}

static void raise_flag(Worker *worker, bool *flag)
{
    uv_mutex_lock(&worker->lock);
    *flag = true;
    uv_mutex_unlock(&worker->lock);
}

static void run_thread(void *data)
{
    Worker *worker = data;
    pthread_setname_np(pthread_self(), worker->name);
    /* Signals belong to the loop; here they would only cut system calls short. */
    sigset_t loop_signals;
    sigemptyset(&loop_signals);
    sigaddset(&loop_signals, SIGHUP);
    sigaddset(&loop_signals, SIGINT);
    sigaddset(&loop_signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &loop_signals, NULL);

    for (bool stopping = false; !stopping;) {
        eventfd_read(worker->wake_fd, &(eventfd_t){0});
        for (Job *job = take_all(worker, &worker->submitted, &worker->stopping, &stopping), *next; job; job = next) {
            next = job->next;
            bool replies = job->done != NULL;
            job->run(job);
            if (replies)
                worker_reply(worker, job);
        }
        if (!stopping && worker->hooks->wait)
            worker->hooks->wait(worker->owner, worker->wake_fd);
        else if (!stopping)
            worker_sleep(worker->wake_fd, -1);
    }
    if (worker->hooks->finish)
        worker->hooks->finish(worker->owner);
    raise_flag(worker, &worker->finished);
    uv_async_send(&worker->replied);
}

static void on_closed(uv_handle_t *handle)
{
    Worker *worker = handle->data;
    if (worker->hooks->stopped)
        worker->hooks->stopped(worker->owner);
    close(worker->wake_fd);
    uv_mutex_destroy(&worker->lock);
    g_free(worker);
}

static void on_replied(uv_async_t *handle)
{
    Worker *worker = handle->data;
    bool finished;
    for (Job *job = take_all(worker, &worker->replies, &worker->finished, &finished), *next; job; job = next) {
        next = job->next;
        job->done(job);
    }
    if (finished) {
        uv_thread_join(&worker->thread);
        uv_close((uv_handle_t *)handle, on_closed);
    }
}

Worker *worker_start(uv_loop_t *loop, const char *name, const WorkerHooks *hooks, void *owner)
{
    Worker *worker = g_new0(Worker, 1);
    g_strlcpy(worker->name, name, sizeof worker->name);
    worker->hooks = hooks;
    worker->owner = owner;
    worker->replied.data = worker;
    worker->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wake_fd < 0 || uv_mutex_init(&worker->lock) || uv_async_init(loop, &worker->replied, on_replied) ||
        uv_thread_create(&worker->thread, run_thread, worker))
        g_error("cannot start a thread for %s; raise the limits on open files and processes", name);
    return worker;
}

void worker_submit(Worker *worker, Job *job)
{
    if (append(worker, &worker->submitted, job))
        eventfd_write(worker->wake_fd, 1);
}

void worker_reply(Worker *worker, Job *job)
{
    append(worker, &worker->replies, job);
    uv_async_send(&worker->replied);
}

void worker_stop(Worker *worker)
{
    raise_flag(worker, &worker->stopping);
    eventfd_write(worker->wake_fd, 1);
}

int worker_wake_fd(const Worker *worker)
{
    return worker->wake_fd;
}

bool worker_sleep(int wake_fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = wake_fd, .events = POLLIN}, 1, timeout_ms) > 0;
}
