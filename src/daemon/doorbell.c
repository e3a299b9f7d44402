#include "daemon/doorbell.h"

#include "daemon/transport.h"
#include "store/bell.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#define FIRST_ARM_RETRY (2 * MILLISECOND)
#define LONGEST_ARM_RETRY SECOND
enum {
    RECONNECT_DELAY_MS = 1000
};

typedef struct {
    Part part;
    Pipeline *pipeline;
    Worker *worker;
    Db *db;
    bool asked; /* What the loop last stored in `wanted`. */
    atomic_bool wanted;

    /* The thread's own. */
    bool listening, unusable, armed;
    Micros arm_at, arm_retry, ping_at;
} Doorbell;

typedef struct {
    Job job;
    Doorbell *bell;
    bool rang; /* Or else it was armed. */
} News;

static void on_news(Job *job)
{
    g_autofree News *news = (News *)job;
    const GPtrArray *feeds = news->bell->pipeline->feeds;
    if (news->rang)
        news->bell->asked = false;
    for (unsigned i = 0; i < feeds->len; i++) {
        Feed *feed = feeds->pdata[i];
        if (!feed->source->outbox->section)
            (news->rang ? route_wake : route_sleep)(feed->route);
    }
}

static void tell_loop(Doorbell *bell, bool rang)
{
    News *news = g_new(News, 1);
    *news = (News){.job.done = on_news, .bell = bell, .rang = rang};
    worker_reply(bell->worker, &news->job);
}

static bool follow_wish(Doorbell *bell, Micros now, GError **error)
{
    if (!bell->wanted) {
        bell->arm_at = bell->arm_retry = 0;
        bool was_armed = bell->armed;
        bell->armed = false;
        return !was_armed || bell_disarm(bell->db, error);
    }
    if (bell->armed || now < bell->arm_at)
        return true;
    bell->arm_retry = CLAMP(2 * bell->arm_retry, FIRST_ARM_RETRY, LONGEST_ARM_RETRY);
    bell->arm_at = now + bell->arm_retry;
    if (!bell_arm(bell->db, &bell->armed, error))
        return false;
    if (bell->armed)
        tell_loop(bell, false);
    return true;
}

static bool tend(Doorbell *bell, int wake_fd, GError **error)
{
    Micros now = clock_now();
    if (now >= bell->ping_at) {
        bell->ping_at = now + BELL_PING_INTERVAL;
        if (!bell_ping(bell->db, error))
            return false;
    }
    if (!follow_wish(bell, now, error))
        return false;
    Micros until = bell->wanted && !bell->armed ? MIN(bell->arm_at, bell->ping_at) : bell->ping_at;
    bool rang;
    if (!bell_wait(bell->db, wake_fd, MAX(until - now, 0) + MILLISECOND, &rang, error))
        return false;
    if (rang) {
        bell->wanted = false;
        tell_loop(bell, true);
    }
    return true;
}

static void wait_for_ring(void *owner, int wake_fd)
{
    Doorbell *bell = owner;
    g_autoptr(GError) error = NULL;
    if (!bell->listening && !bell->unusable && bell_listen(bell->db, &bell->listening, &error) && !bell->listening) {
        bell->unusable = true;
        log_info(NULL, "wake-ups are off (a pooler, or max_prepared_transactions); polling every poll_interval");
    }
    if (bell->listening && tend(bell, wake_fd, &error))
        return;
    if (error)
        log_debug(NULL, "no wake-ups for now: %s", error->message);
    db_disconnect(bell->db);
    bell->listening = bell->armed = false;
    worker_sleep(wake_fd, bell->unusable ? -1 : RECONNECT_DELAY_MS);
}

static Micros step(Part *part, Micros now G_GNUC_UNUSED)
{
    Doorbell *bell = (Doorbell *)part;
    bool any_asleep = false, any_busy = false;
    for (unsigned i = 0; i < bell->pipeline->feeds->len; i++) {
        const Feed *feed = bell->pipeline->feeds->pdata[i];
        any_asleep |= !feed->source->outbox->section && route_is_asleep(feed->route);
        any_busy |= !feed->source->outbox->section && route_is_busy(feed->route);
    }
    if (bell->asked != (any_asleep && !any_busy)) {
        bell->wanted = bell->asked = !bell->asked;
        eventfd_write(worker_wake_fd(bell->worker), 1);
    }
    return NEVER;
}

static void stop(Part *part)
{
    Doorbell *bell = (Doorbell *)part;
    db_interrupt(bell->db);
    worker_stop(bell->worker);
}

static void on_stopped(void *owner)
{
    pipeline_on_thread_stopped(((Doorbell *)owner)->pipeline);
}

static void doorbell_free(Part *part)
{
    db_free(((Doorbell *)part)->db);
    g_free(part);
}

Part *doorbell_start(Pipeline *pipeline)
{
    static const PartType type = {.step = step, .stop = stop, .free = doorbell_free};
    static const WorkerHooks hooks = {.wait = wait_for_ring, .stopped = on_stopped};
    Doorbell *bell = g_new0(Doorbell, 1);
    bell->part.type = &type;
    bell->pipeline = pipeline;
    bell->db = db_new(pipeline->setup->config, relay_db_options(pipeline->setup->config, "bell"));
    bell->worker = worker_start(pipeline->loop, "bell", &hooks, bell);
    pipeline->threads++;
    return &bell->part;
}
