#include "keepalive.h"

#include <glib.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

struct Keepalive {
    gint64 interval_us;
    void (*tend)(void *data);
    void *data;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest, and is held during `tend`. */
    pthread_cond_t stop;
    bool stopping;
    gint64 due_us; /* G_MAXINT64 while the owner has the connection. */
};

static void *run(void *data)
{
    Keepalive *keepalive = data;
    pthread_mutex_lock(&keepalive->lock);
    while (!keepalive->stopping) {
        if (g_get_monotonic_time() >= keepalive->due_us)
            keepalive->tend(keepalive->data);
        gint64 next_us = g_get_monotonic_time() + keepalive->interval_us;
        struct timespec next = {.tv_sec = next_us / G_USEC_PER_SEC, .tv_nsec = next_us % G_USEC_PER_SEC * 1000};
        pthread_cond_timedwait(&keepalive->stop, &keepalive->lock, &next);
    }
    pthread_mutex_unlock(&keepalive->lock);
    return NULL;
}

static void destroy(Keepalive *keepalive)
{
    pthread_cond_destroy(&keepalive->stop);
    pthread_mutex_destroy(&keepalive->lock);
    g_free(keepalive);
}

Keepalive *keepalive_new(int interval_ms, void (*tend)(void *data), void *data)
{
    Keepalive *keepalive = g_new(Keepalive, 1);
    *keepalive = (Keepalive){
        .interval_us = interval_ms * G_TIME_SPAN_MILLISECOND, .tend = tend, .data = data, .due_us = G_MAXINT64};
    pthread_mutex_init(&keepalive->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&keepalive->stop, &attributes);
    pthread_condattr_destroy(&attributes);
    if (pthread_create(&keepalive->thread, NULL, run, keepalive) == 0)
        return keepalive;
    destroy(keepalive);
    return NULL;
}

void keepalive_free(Keepalive *keepalive)
{
    pthread_mutex_lock(&keepalive->lock);
    keepalive->stopping = true;
    pthread_cond_signal(&keepalive->stop);
    pthread_mutex_unlock(&keepalive->lock);
    pthread_join(keepalive->thread, NULL);
    destroy(keepalive);
}

static void set_due(Keepalive *keepalive, gint64 due_us)
{
    pthread_mutex_lock(&keepalive->lock);
    keepalive->due_us = due_us;
    pthread_mutex_unlock(&keepalive->lock);
}

void keepalive_begin(Keepalive *keepalive)
{
    set_due(keepalive, g_get_monotonic_time() + keepalive->interval_us);
}

void keepalive_end(Keepalive *keepalive)
{
    set_due(keepalive, G_MAXINT64);
}
