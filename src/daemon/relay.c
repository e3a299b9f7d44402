/* The daemon's life. Callbacks only record what happened; `step`, which runs before the loop sleeps, acts on it.
 *
 *     load --> run --> wind down --> replace the pipeline (SIGHUP), or leave (SIGTERM)
 *
 * After a migration it loads the same configuration again, and replaces the pipeline if the tables map differently.
 * Winding down takes all lanes from the pipeline, and cancels its sends if they take too long. */
#include "daemon/relay.h"

#include "daemon/inboxes.h"
#include "daemon/loader.h"
#include "daemon/membership.h"
#include "daemon/monitor.h"

#include <signal.h>
#include <sys/timerfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define LOAD_RETRY_DELAY (500 * MILLISECOND)
#define REMAP_INTERVAL (2 * SECOND)
#define TICK SECOND

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct {
    uv_loop_t loop;
    uv_prepare_t before_sleep;
    int alarm_fd; /* libuv's timers count in milliseconds, which would be a third of an event's latency. */
    uv_poll_t alarm;
    uv_signal_t signals[G_N_ELEMENTS(handled_signals)];

    char *config_path;
    bool drain;
    Micros shutdown_timeout;
    Loader loader;
    bool is_remapping;       /* The loader has the running configuration. */
    char *last_reload_error; /* The old pipeline's, which a remapping does not mend. */
    Micros load_again_at, tick_at;
    Membership membership;
    Meters meters;
    json_t *throttles; /* See Pipeline. */
    Monitor *monitor;  /* NULL without `listen`, and for a drain, which may run beside a relay of the same file. */
    Pipeline *pipeline;
    Inboxes *inboxes; /* NULL for a drain, and once they have stopped. */

    bool reload_asked, stop_asked, cancelled, leaving;
    Micros winding_down_since; /* NEVER while it runs. */
    int exit_status;
} Relay;

static void apply_daemon_settings(Relay *relay, const Config *config)
{
    log_configure((outboxd_log_level)section_number(config->daemon, "log_level"),
                  g_str_equal(section_text(config->daemon, "log_format"), "json"));
    relay->shutdown_timeout = section_number(config->daemon, "shutdown_timeout") * MILLISECOND;
}

static void begin_stop(Relay *relay, int exit_status)
{
    if (relay->stop_asked)
        return;
    relay->stop_asked = true;
    relay->exit_status = exit_status;
    relay->winding_down_since = MIN(relay->winding_down_since, clock_now());
    sd_notify(false, "STOPPING=1");
}

static void stop_for_error(Relay *relay, const GError *error)
{
    if (!relay->stop_asked)
        log_error(&(LogFields){.never_summarise = true}, "%s", error->message);
    begin_stop(relay, error_is(error, ERROR_USAGE) ? 2 : 1);
}

G_GNUC_NORETURN static void exit_now(const Relay *relay, const char *why)
{
    log_summarise(true);
    log_warning(NULL, "exiting %s; what was not settled will be sent again", why);
    _exit(relay->exit_status);
}

static void on_signal(uv_signal_t *handle, int number)
{
    Relay *relay = handle->loop->data;
    if (number == SIGHUP) {
        relay->reload_asked = true;
    } else if (relay->stop_asked && number == SIGINT) {
        exit_now(relay, "on a second signal");
    } else if (!relay->stop_asked) {
        log_info(NULL, "stopping");
        begin_stop(relay, relay->drain ? 1 : 0);
        relay->winding_down_since = clock_now();
    }
}

static void refuse_reload(const Relay *relay, const GError *error)
{
    if (relay->pipeline) {
        g_free(relay->pipeline->reload_error);
        relay->pipeline->reload_error = g_utf8_make_valid(error->message, -1);
    }
    log_error(&(LogFields){.never_summarise = true}, "not reloaded, the old configuration stays: %s", error->message);
}

static bool apply_listen(Relay *relay, const Setup *setup, GError **error)
{
    return relay->drain ||
           monitor_configure(&relay->monitor, &relay->loop, &relay->meters, setup->config->daemon, error);
}

static void begin_reload(Relay *relay)
{
    relay->reload_asked = false;
    g_autoptr(GError) error = NULL;
    Setup *setup = setup_load(relay->config_path, &error);
    if (!setup) {
        refuse_reload(relay, error);
        return;
    }
    if (relay->loader.setup)
        setup_free(loader_finish(&relay->loader));
    relay->is_remapping = false;
    loader_start(&relay->loader, &relay->loop, setup);
}

static Micros begin_remapping(Relay *relay, Micros now)
{
    Pipeline *pipeline = relay->pipeline;
    if (!pipeline || !(pipeline->suspects_tables || pipeline->table_error) || relay->winding_down_since != NEVER)
        return NEVER;
    if (now < relay->load_again_at)
        return relay->load_again_at;
    pipeline->suspects_tables = false;
    relay->is_remapping = true;
    loader_start(&relay->loader, &relay->loop, setup_copy_unresolved(pipeline->setup));
    return NEVER;
}

/* Returns whether the pipeline stays. Its outboxes that cannot be read then go on trying, and saying why. */
static bool end_fruitless_remapping(Relay *relay, Micros now)
{
    Pipeline *pipeline = relay->pipeline;
    const GError *error = relay->loader.error;
    if (!error && !setup_has_same_outboxes(pipeline->setup, relay->loader.setup))
        return false;
    g_free(pipeline->table_error);
    pipeline->table_error = error ? g_utf8_make_valid(error->message, -1) : NULL;
    if (error)
        log_error(NULL, "%s", error->message);
    if (relay->drain && pipeline_has_stopped_outbox(pipeline))
        begin_stop(relay, 1);
    setup_free(loader_finish(&relay->loader));
    relay->load_again_at = now + REMAP_INTERVAL;
    return true;
}

static void start_pipeline(Relay *relay)
{
    Setup *setup = loader_finish(&relay->loader);
    bool is_reload = relay->membership.worker != NULL;
    apply_daemon_settings(relay, setup->config);
    if (relay->inboxes)
        inboxes_apply(relay->inboxes, setup);
    membership_configure(&relay->membership, &relay->loop, setup->config);
    relay->pipeline =
        pipeline_start(&relay->loop, setup, &relay->membership.mandate, &relay->meters, relay->throttles, relay->drain);
    relay->pipeline->reload_error = g_steal_pointer(&relay->last_reload_error);
    relay->winding_down_since = NEVER;
    relay->cancelled = false;
    if (relay->is_remapping)
        log_info(NULL, "the tables have changed; going on with them as they are now");
    else
        log_info(NULL, is_reload ? "reloaded; running as %s" : PACKAGE_STRING " running as %s", relay->membership.name);
}

static Micros step_loader(Relay *relay, Micros now)
{
    Loader *loader = &relay->loader;
    if (relay->reload_asked && !loader->job.is_out && relay->winding_down_since == NEVER)
        begin_reload(relay);
    if (!loader->setup)
        return begin_remapping(relay, now);
    if (loader->job.is_out)
        return NEVER;
    if (relay->is_remapping && relay->winding_down_since == NEVER && end_fruitless_remapping(relay, now))
        return now;
    if (!loader->error && !relay->stop_asked && !apply_listen(relay, loader->setup, &loader->error) && !relay->pipeline)
        stop_for_error(relay, loader->error);
    const GError *error = loader->error;
    if (relay->stop_asked) {
        setup_free(loader_finish(loader));
    } else if (!error && relay->pipeline) {
        relay->winding_down_since = MIN(relay->winding_down_since, now);
    } else if (!error) {
        start_pipeline(relay);
    } else if (relay->pipeline) {
        refuse_reload(relay, error);
        setup_free(loader_finish(loader));
    } else if (!error_is(error, ERROR_UNREACHABLE) && !error_is(error, ERROR_BUSY) && !error_is(error, ERROR_FAILED) &&
               !error_is(error, ERROR_TABLE)) {
        stop_for_error(relay, error);
        return now;
    } else if (now >= relay->load_again_at) {
        log_warning(NULL, "%s; waiting for it", error->message);
        relay->load_again_at = now + LOAD_RETRY_DELAY;
        loader_try_again(loader);
    } else {
        return relay->load_again_at;
    }
    return NEVER;
}

static void leave(Relay *relay, bool settled)
{
    if (relay->leaving || !relay->membership.worker)
        return;
    relay->leaving = true;
    membership_leave(&relay->membership, settled);
}

/* All transports stand still meanwhile, so a reload must not wait for ever for one that cannot settle. */
static Micros limit_reload(Relay *relay, Micros now)
{
    Micros patience = relay_db_options(relay->pipeline->setup->config, NULL).timeout;
    Micros abandon_at = relay->winding_down_since + relay->shutdown_timeout + patience;
    if (now < abandon_at)
        return abandon_at;
    g_autoptr(GError) error = NULL;
    fail(&error, ERROR_FAILED, "some sends could not be ended and settled; mend that, or restart the relay");
    refuse_reload(relay, error);
    setup_free(loader_finish(&relay->loader));
    relay->winding_down_since = NEVER;
    relay->cancelled = false;
    return now;
}

/* Of shutdown_timeout, sends get all but the time that it takes to cancel, settle and leave. */
static Micros step_wind_down(Relay *relay, Micros now)
{
    Micros reserve = MIN(relay->shutdown_timeout / 2, 2 * SECOND);
    Micros cancel_at = relay->winding_down_since + relay->shutdown_timeout - reserve;
    Micros give_up_at = cancel_at + reserve * 3 / 4;
    if (pipeline_has_handed_over(relay->pipeline)) {
        pipeline_stop(relay->pipeline);
        return now;
    }
    if (now >= cancel_at && !relay->cancelled) {
        relay->cancelled = true;
        log_info(NULL, "cancelling the sends that are still out");
        pipeline_cancel(relay->pipeline);
    }
    if (now >= give_up_at && !relay->stop_asked)
        return limit_reload(relay, now);
    if (now >= give_up_at)
        leave(relay, false);
    return now < cancel_at ? cancel_at : now < give_up_at ? give_up_at : NEVER;
}

static void stop_if_finished(Relay *relay)
{
    const Pipeline *pipeline = relay->pipeline;
    if (pipeline->fatal)
        stop_for_error(relay, pipeline->fatal);
    if (!pipeline->drained || relay->stop_asked)
        return;
    if (pipeline->left_over)
        log_error(NULL, "drained, but dead letters, held, unrouted or unsettled events are left; see `outboxd status`");
    else
        log_info(NULL, "drained");
    begin_stop(relay, pipeline->left_over);
}

static Micros step_pipeline(Relay *relay, Micros now)
{
    Pipeline *pipeline = relay->pipeline;
    if (pipeline->stopping) {
        if (relay->stop_asked)
            leave(relay, true);
        if (pipeline->threads > 0 || relay->membership.beat_job.is_out)
            return NEVER;
        if (relay->is_remapping)
            relay->last_reload_error = g_steal_pointer(&pipeline->reload_error);
        g_clear_pointer(&relay->pipeline, pipeline_free);
        return now;
    }
    stop_if_finished(relay);
    bool working = relay->winding_down_since == NEVER;
    membership_update_mandate(&relay->membership, pipeline, working, now);
    Micros parts_due = pipeline_step(pipeline, now);
    Micros lease_due =
        relay->leaving ? NEVER
                       : membership_step(&relay->membership, pipeline, !relay->stop_asked && pipeline->feeds->len, now);
    Micros wind_down_due = working ? NEVER : step_wind_down(relay, now);
    return MIN(MIN(parts_due, lease_due), wind_down_due);
}

/* Never a matter of a destination: restarting the relay would not mend that. */
static const char *why_not_ready(const Relay *relay, Micros now)
{
    return relay->stop_asked                           ? "stopping\n"
           : now >= relay->membership.lease.send_until ? "waiting for the database\n"
                                                       : NULL;
}

static void close_handles(Relay *relay)
{
    g_clear_pointer(&relay->monitor, monitor_stop);
    membership_stop(&relay->membership);
    uv_close((uv_handle_t *)&relay->before_sleep, NULL);
    uv_close((uv_handle_t *)&relay->alarm, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(handled_signals); i++)
        uv_unref((uv_handle_t *)&relay->signals[i]);
}

static void on_alarm(uv_poll_t *alarm G_GNUC_UNUSED, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
}

/* This also silences an alarm that has gone off. */
static void set_alarm(const Relay *relay, Micros delay)
{
    delay = MAX(delay, 1);
    struct itimerspec once = {.it_value = {delay / SECOND, delay % SECOND * 1000}};
    timerfd_settime(relay->alarm_fd, 0, &once, NULL);
}

static void step(uv_prepare_t *handle)
{
    Relay *relay = handle->loop->data;
    uv_update_time(&relay->loop);
    Micros now = clock_now();
    if (now >= relay->tick_at) {
        relay->tick_at = now + TICK;
        relay->meters.wall_offset = g_get_real_time() - now;
        log_summarise(false);
        sd_notify(false, "WATCHDOG=1");
    }
    Micros loader_due = step_loader(relay, now);
    Micros monitor_due =
        relay->monitor ? monitor_step(relay->monitor, relay->pipeline, why_not_ready(relay, now), now) : NEVER;
    Micros pipeline_due = relay->pipeline ? step_pipeline(relay, now) : NEVER;
    Micros due = MIN(MIN(loader_due, pipeline_due), MIN(monitor_due, relay->tick_at));
    if (relay->stop_asked) {
        inboxes_stop(&relay->inboxes);
        if (!relay->pipeline)
            leave(relay, true);
        if (!relay->pipeline && !relay->inboxes && !relay->loader.setup &&
            relay->leaving == relay->membership.has_left) {
            close_handles(relay);
            return;
        }
        Micros exit_at = relay->winding_down_since + MAX(relay->shutdown_timeout, 100 * MILLISECOND);
        if (now >= exit_at)
            exit_now(relay, "after shutdown_timeout");
        due = MIN(due, exit_at);
    }
    set_alarm(relay, due - now);
}

int relay_run(Setup *setup, bool drain)
{
    Relay relay = {.config_path = g_strdup(setup->config->path), .drain = drain, .winding_down_since = NEVER};
    relay.alarm_fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    if (relay.alarm_fd < 0 || uv_loop_init(&relay.loop) != 0)
        g_error("cannot start the event loop; raise the limit on open files");
    relay.loop.data = &relay;
    apply_daemon_settings(&relay, setup->config);
    uv_poll_init(&relay.loop, &relay.alarm, relay.alarm_fd);
    uv_poll_start(&relay.alarm, UV_READABLE, on_alarm);
    uv_prepare_init(&relay.loop, &relay.before_sleep);
    uv_prepare_start(&relay.before_sleep, step);
    for (size_t i = 0; i < G_N_ELEMENTS(handled_signals); i++) {
        uv_signal_init(&relay.loop, &relay.signals[i]);
        uv_signal_start(&relay.signals[i], on_signal, handled_signals[i]);
    }
    membership_init(&relay.membership);
    meters_init(&relay.meters);
    relay.throttles = json_object();
    g_autoptr(GError) error = NULL;
    if (!apply_listen(&relay, setup, &error))
        stop_for_error(&relay, error);
    if (!drain) { /* They do not wait for the database: a callback is better answered 503 than not at all. */
        relay.inboxes = inboxes_new(&relay.loop);
        inboxes_apply(relay.inboxes, setup);
    }
    loader_start(&relay.loader, &relay.loop, setup);
    /* Waiting for the database is part of the job, so it must not run into systemd's start timeout. */
    sd_notify(false, "READY=1");
    uv_run(&relay.loop, UV_RUN_DEFAULT);

    log_summarise(true);
    /* Closing a signal's handle brings back its default action, which would spoil the exit status. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(handled_signals); i++)
        uv_close((uv_handle_t *)&relay.signals[i], NULL);
    uv_run(&relay.loop, UV_RUN_DEFAULT);
    uv_loop_close(&relay.loop);
    close(relay.alarm_fd);
    membership_fini(&relay.membership);
    meters_fini(&relay.meters);
    json_decref(relay.throttles);
    g_free(relay.config_path);
    g_free(relay.last_reload_error);
    return relay.exit_status;
}
