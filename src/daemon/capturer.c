#include "daemon/capturer.h"

#include "daemon/transport.h"
#include "store/slot.h"
#include "store/stream.h"

#define STREAMING_LANE ((Lanes)1)
enum {
    RETRY_DELAY_MS = 500,
    DRAIN_POLL_MS = 100
};

typedef struct Capturer Capturer;

/* Tells the thread to stream under this relay id or, with none, to stop. */
typedef struct {
    Job job;
    Capturer *capturer;
    char relay_id[RELAY_ID_BYTES];
} Order;

struct Capturer {
    Part part;
    Pipeline *pipeline;
    const Capture *capture;
    Worker *worker;
    Db *db, *wire;
    Db *patient_db, *patient_wire; /* With no timeout, for slot_begin. */

    /* The loop's. */
    Order order; /* The last one. */
    bool order_is_out, has_caught_up;

    /* The thread's. */
    char relay_id[RELAY_ID_BYTES];
    Stream *stream;
    bool must_catch_up, has_given_up;
    Lsn goal; /* For `run --drain`: the end of the WAL when it started. */
};

typedef struct {
    Job job;
    Capturer *capturer;
    bool spooled, caught_up;
    GError *error;
} News;

static void on_news(Job *job)
{
    g_autofree News *news = (News *)job;
    g_autoptr(GError) error = news->error;
    Capturer *capturer = news->capturer;
    Pipeline *pipeline = capturer->pipeline;
    capturer->has_caught_up |= news->caught_up;
    if (error && (*capturer->order.relay_id || pipeline->draining))
        pipeline_on_database_error(pipeline, &(LogFields){.outbox = capturer->capture->name}, error);
    for (unsigned i = 0; news->spooled && i < pipeline->feeds->len; i++) {
        Feed *feed = pipeline->feeds->pdata[i];
        if (!feed->source->outbox->section)
            route_wake(feed->route);
    }
}

static bool begin(Capturer *capturer, GError **error)
{
    CaptureState state;
    if (!capture_inspect(capturer->db, capturer->capture, &state, error))
        return false;
    if (state.position)
        return true;
    bool succeeded = slot_begin(capturer->patient_db, capturer->patient_wire, capturer->capture, &state, error);
    db_disconnect(capturer->patient_db);
    return succeeded &&
           (state.position || fail(error, ERROR_FAILED, "the slot %s is in use by another program; stop that one",
                                   capturer->capture->slot));
}

static bool open_stream(Capturer *capturer, GError **error)
{
    const Capture *capture = capturer->capture;
    if (!begin(capturer, error) ||
        !(capturer->stream = stream_open(capturer->db, capturer->wire, capture, capturer->relay_id, error)))
        return false;
    log_info(&(LogFields){.outbox = capture->name}, "capturing %s through the slot %s, from " LSN_FORMAT,
             capture->mapping->table->name, capture->slot, LSN_PARTS(stream_position(capturer->stream)));
    return true;
}

static bool find_goal(Capturer *capturer, GError **error)
{
    g_autoptr(PGresult) row = db_query(capturer->db, "SELECT pg_current_wal_insert_lsn()", NULL, error);
    capturer->goal = row ? lsn_parse(result_text(row, 0, 0)) : 0;
    return row != NULL;
}

static bool work(Capturer *capturer, int wake_fd, News *news)
{
    if (capturer->must_catch_up && !capturer->goal && !find_goal(capturer, &news->error))
        return false;
    CaptureState state = {0};
    if (*capturer->relay_id) {
        if ((!capturer->stream && !open_stream(capturer, &news->error)) ||
            !stream_advance(capturer->stream, wake_fd, capturer->goal, &news->spooled, &news->error))
            return false;
        state.position = stream_position(capturer->stream);
    } else if (!worker_sleep(wake_fd, capturer->must_catch_up ? DRAIN_POLL_MS : -1) && capturer->must_catch_up &&
               !capture_inspect(capturer->db, capturer->capture, &state, &news->error)) {
        return false;
    }
    news->caught_up = capturer->must_catch_up && state.position >= capturer->goal;
    capturer->must_catch_up &= !news->caught_up;
    return true;
}

static void close_stream(void *owner)
{
    g_clear_pointer(&((Capturer *)owner)->stream, stream_close);
}

static void tend(void *owner, int wake_fd)
{
    Capturer *capturer = owner;
    News news = {.job.done = on_news, .capturer = capturer};
    bool succeeded = !capturer->has_given_up && work(capturer, wake_fd, &news);
    if (error_is(news.error, ERROR_USAGE)) /* Waiting will not help with that either. */
        news.error->code = ERROR_SCHEMA;
    capturer->has_given_up |= error_is(news.error, ERROR_SCHEMA);
    if (news.error || news.spooled || news.caught_up)
        worker_reply(capturer->worker, g_memdup2(&news, sizeof news));
    if (!succeeded) {
        close_stream(capturer);
        worker_sleep(wake_fd, RETRY_DELAY_MS);
    }
}

static void obey(Job *job)
{
    Order *order = (Order *)job;
    close_stream(order->capturer);
    order->capturer->has_given_up = false;
    g_strlcpy(order->capturer->relay_id, order->relay_id, RELAY_ID_BYTES);
}

static void on_obeyed(Job *job)
{
    ((Order *)job)->capturer->order_is_out = false;
}

static const char *entitled_relay(const Capturer *capturer)
{
    const Mandate *mandate = capturer->pipeline->mandate;
    return mandate->lanes & STREAMING_LANE ? mandate->relay_id : "";
}

static void cancel(Part *part)
{
    Capturer *capturer = (Capturer *)part;
    db_interrupt(capturer->db);
    db_interrupt(capturer->wire);
    db_interrupt(capturer->patient_db);
    db_interrupt(capturer->patient_wire);
}

static Micros step(Part *part, Micros now)
{
    Capturer *capturer = (Capturer *)part;
    const char *relay_id = entitled_relay(capturer);
    if (!capturer->order_is_out && !g_str_equal(relay_id, capturer->order.relay_id)) {
        capturer->order = (Order){.job = {.run = obey, .done = on_obeyed}, .capturer = capturer};
        g_strlcpy(capturer->order.relay_id, relay_id, RELAY_ID_BYTES);
        capturer->order_is_out = true;
        worker_submit(capturer->worker, &capturer->order.job);
    }
    if (*relay_id || !capturer->order_is_out)
        return NEVER;
    /* These could take hours. */
    db_interrupt(capturer->patient_db);
    db_interrupt(capturer->patient_wire);
    return now + DRAIN_POLL_MS * MILLISECOND;
}

static bool has_handed_over(const Part *part)
{
    const Capturer *capturer = (const Capturer *)part;
    return *entitled_relay(capturer) || (!capturer->order_is_out && !*capturer->order.relay_id);
}

static bool is_idle(const Part *part)
{
    return ((const Capturer *)part)->has_caught_up;
}

static void stop(Part *part)
{
    cancel(part);
    worker_stop(((Capturer *)part)->worker);
}

static void on_stopped(void *owner)
{
    pipeline_on_thread_stopped(((Capturer *)owner)->pipeline);
}

static void capturer_free(Part *part)
{
    Capturer *capturer = (Capturer *)part;
    db_free(capturer->db);
    db_free(capturer->wire);
    db_free(capturer->patient_db);
    db_free(capturer->patient_wire);
    g_free(capturer);
}

Part *capturer_start(Pipeline *pipeline, const Capture *capture)
{
    static const PartType type = {.step = step,
                                  .has_handed_over = has_handed_over,
                                  .is_idle = is_idle,
                                  .cancel = cancel,
                                  .stop = stop,
                                  .free = capturer_free};
    static const WorkerHooks hooks = {.wait = tend, .finish = close_stream, .stopped = on_stopped};
    Config *config = pipeline->setup->config;
    Micros timeout = relay_db_options(config, NULL).timeout;
    Capturer *capturer = g_new(Capturer, 1);
    *capturer = (Capturer){
        .part = {&type},
        .pipeline = pipeline,
        .capture = capture,
        .db = db_new(config, (DbOptions){.purpose = "spool", .timeout = timeout}),
        .wire = db_new(config, (DbOptions){.purpose = "capture", .timeout = timeout, .replication = true}),
        .patient_db = db_new(config, (DbOptions){.purpose = "spool"}),
        .patient_wire = db_new(config, (DbOptions){.purpose = "capture", .replication = true}),
        .has_caught_up = !pipeline->draining,
        .must_catch_up = pipeline->draining,
    };
    capturer->worker = worker_start(pipeline->loop, "capture", &hooks, capturer);
    pipeline->threads++;
    return &capturer->part;
}
