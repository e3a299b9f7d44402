#include "daemon/membership.h"

#include <unistd.h>

static void take_new_identity(Membership *membership)
{
    g_autofree char *id = g_uuid_string_random();
    g_strlcpy(membership->mandate.relay_id, id, RELAY_ID_BYTES);
    lease_init(&membership->lease, membership->lease.duration);
    membership->fenced = false;
}

static bool run_beat(void *owner, Db *db, GError **error)
{
    return heartbeat_send(db, &((Membership *)owner)->heartbeat, error);
}

static void accept_heartbeat(Membership *membership, Heartbeat *heartbeat)
{
    Mandate *mandate = &membership->mandate;
    lease_on_renewed(&membership->lease, clock_now(), heartbeat->database_time, heartbeat->owned, heartbeat->share);
    mandate->clock_offset = membership->lease.clock_offset;
    mandate->refreshes = heartbeat->refreshes;
    mandate->retries = heartbeat->retries;
    json_decref(mandate->transports);
    mandate->transports = g_steal_pointer(&heartbeat->transports);
    mandate->version++;
}

static void on_beat(void *owner, const GError *error)
{
    Membership *membership = owner;
    if (!error) {
        accept_heartbeat(membership, &membership->heartbeat);
    } else if (error_is(error, ERROR_FENCED)) {
        log_warning(&(LogFields){.never_summarise = true}, "lease lost: other relays took over; joining them again");
        membership->fenced = true;
        membership->lease.send_until = 0;
    } else {
        lease_on_failed(&membership->lease, clock_now());
        pipeline_on_database_error(membership->pipeline, NULL, error);
    }
    heartbeat_clear(&membership->heartbeat);
}

static bool run_leave(void *owner, Db *db, GError **error)
{
    const Membership *membership = owner;
    return heartbeat_leave(db, membership->mandate.relay_id, membership->leaves_settled, error);
}

static void on_left(void *owner, const GError *error)
{
    ((Membership *)owner)->has_left = true;
    if (error)
        log_warning(NULL, "%s; the lease will run out by itself", error->message);
}

void membership_init(Membership *membership)
{
    g_autofree char *host = g_str_to_ascii(g_get_host_name(), "C");
    *membership = (Membership){.name = g_strdup_printf("%s:%d", host, getpid()),
                               .beat_job = {.run = run_beat, .done = on_beat, .owner = membership},
                               .leave_job = {.run = run_leave, .done = on_left, .owner = membership}};
    take_new_identity(membership);
}

void membership_configure(Membership *membership, uv_loop_t *loop, Config *config)
{
    membership_stop(membership);
    membership->lease.duration = section_number(config->daemon, "lease") * MILLISECOND;
    membership->lease.next_beat_at = 0;
    /* A silent connection must be replaced while the lease still runs. */
    DbOptions options = relay_db_options(config, "lease");
    options.timeout = MIN(options.timeout, MAX(membership->lease.duration * 2 / 5, SECOND));
    options.by_index = false;
    membership->worker = db_worker_start(loop, config, options, NULL, NULL);
}

void membership_stop(Membership *membership)
{
    g_clear_pointer(&membership->worker, db_worker_stop);
}

void membership_fini(Membership *membership)
{
    json_decref(membership->mandate.transports);
    g_free(membership->name);
}

void membership_update_mandate(Membership *membership, Pipeline *pipeline, bool working, Micros now)
{
    Mandate *mandate = &membership->mandate;
    const Lease *lease = &membership->lease;
    Lanes usable = lease_usable(lease, now);
    mandate->lanes = working ? usable : 0;
    mandate->send_until = lease->send_until;
    if (usable == membership->announced)
        return;
    membership->announced = usable;
    if (now < lease->send_until) {
        log_info(NULL, "lease: holding %d of %d lanes", lanes_count(usable), LANE_COUNT);
        return;
    }
    pipeline_cancel(pipeline);
    if (!membership->fenced)
        log_warning(&(LogFields){.never_summarise = true}, "lease not renewed in time; sending stops until it is");
}

static void describe_relay(Heartbeat *heartbeat, const Pipeline *pipeline, Micros now)
{
    json_t *report = json_pack("{ss s{}}", "version", PACKAGE_VERSION, "transports");
    pipeline_report(pipeline, report, now);
    json_t *seen = json_object(), *transport;
    const char *name;
    json_object_foreach (json_object_get(report, "transports"), name, transport)
        json_object_set_new(seen, name,
                            json_pack("{sO sO}", "alive_us", json_object_get(transport, "last_confirm_us"), "looks_up",
                                      json_object_get(transport, "looks_up")));
    /* In ASCII, it suits a database of any encoding. */
    heartbeat->report = json_dumps(report, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    heartbeat->transports_seen = json_dumps(seen, JSON_COMPACT);
    json_decref(seen);
    json_decref(report);
}

Micros membership_step(Membership *membership, Pipeline *pipeline, bool wants_lanes, Micros now)
{
    Lease *lease = &membership->lease;
    bool handed_over = pipeline_has_handed_over(pipeline);
    /* Under a new id, what is left from the old lease would pass the fence. */
    if (membership->fenced && handed_over)
        take_new_identity(membership);
    if (now >= lease->next_beat_at) {
        Lanes keep = lease_begin_beat(lease, now, handed_over);
        membership->heartbeat = (Heartbeat){.relay = membership->mandate.relay_id,
                                            .name = membership->name,
                                            .joining = !lease->joined,
                                            .wants_lanes = wants_lanes,
                                            .beat = lease->beats,
                                            .lease = lease->duration,
                                            .keep = keep};
        describe_relay(&membership->heartbeat, pipeline, now);
        membership->pipeline = pipeline;
        db_worker_submit(membership->worker, &membership->beat_job);
    }
    return MIN(lease->next_beat_at, lease->send_until > now ? lease->send_until : NEVER);
}

void membership_leave(Membership *membership, bool settled)
{
    membership->leaves_settled = settled;
    db_worker_submit(membership->worker, &membership->leave_job);
}
