#include "base/watchdog.h"

#include <glib.h>
#include <pthread.h>

#define ROUND_INTERVAL (500 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *watches;

static void expire_if_due(Watch *watch, Micros now)
{
    Micros deadline = watch->deadline;
    if (deadline <= now && atomic_compare_exchange_strong(&watch->deadline, &deadline, NEVER))
        watch->expired(watch->owner);
}

static void *make_rounds(void *unused)
{
    for (;;) {
        g_usleep(ROUND_INTERVAL);
        pthread_mutex_lock(&lock);
        for (GSList *link = watches; link; link = link->next)
            expire_if_due(link->data, clock_now());
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void start_thread(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, make_rounds, NULL) != 0)
        g_error("cannot start the watchdog thread; raise the limit on processes");
    pthread_setname_np(thread, "watchdog");
    pthread_detach(thread);
}

void watch_add(Watch *watch, void (*expired)(void *owner), void *owner)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_thread);
    pthread_mutex_lock(&lock);
    watch->expired = expired;
    watch->owner = owner;
    watch->deadline = NEVER;
    watches = g_slist_prepend(watches, watch);
    pthread_mutex_unlock(&lock);
}

void watch_remove(Watch *watch)
{
    pthread_mutex_lock(&lock);
    watches = g_slist_remove(watches, watch);
    pthread_mutex_unlock(&lock);
}

void watch_fire(Watch *watch)
{
    pthread_mutex_lock(&lock);
    if (g_slist_find(watches, watch))
        expire_if_due(watch, NEVER - 1);
    pthread_mutex_unlock(&lock);
}
