/* A request takes effect in stages, at the database or a destination, and is then answered. It can be lost before any
 * stage, and its answer after the last. A relay that is frozen or dead starts no further stage. */
#include "relay.h"

#define LONGEST_ROUND_TRIP (60 * MILLISECOND)

typedef struct Request Request;
struct Request {
    SimRelay *relay;
    SimFeed *feed;
    int lease_row;
    bool (*stage)(Request *request); /* False if it was fenced. Sets the next one, or NULL. */
    void (*answer)(Request *request);
    bool failed, fenced;

    Beat beat;
    int64_t refreshes;
    bool paused[TRANSPORTS];
    Read *read;
    uint64_t ticket;
    Lanes lanes;
    int transport;
    Settlement *settlement;
    GPtrArray *run;
    unsigned cancels;
};

void request_free(void *data)
{
    Request *request = data;
    if (request->read)
        route_on_read_failed(request->feed->route, request->read, relay_clock(request->relay));
    if (request->run)
        g_ptr_array_unref(request->run);
    g_free(request);
}

/* Returns whether `action` must wait for the relay, or will never happen. */
static bool waits_for_relay(Request *request, Action action)
{
    const SimRelay *relay = request->relay;
    if (!relay->is_dead && world.now < relay->frozen_until)
        schedule(relay->frozen_until - world.now, action, request);
    return relay->is_dead || world.now < relay->frozen_until;
}

static void deliver_answer(void *data)
{
    Request *request = data;
    SimRelay *relay = request->relay;
    if (waits_for_relay(request, deliver_answer))
        return;
    request->answer(request);
    g_ptr_array_remove_fast(relay->requests, request);
    relay_step(relay);
}

static bool connection_breaks(void)
{
    return world.database.is_down || (world.has_faults && !world.is_calm && pick(300) == 0);
}

static void send_stage(void *data);

static void run_stage(void *data)
{
    Request *request = data;
    if (!(request->failed = connection_breaks())) {
        request->fenced = !request->stage(request);
        request->failed = request->fenced || connection_breaks();
    }
    schedule(some_time(LONGEST_ROUND_TRIP), request->failed || !request->stage ? deliver_answer : send_stage, request);
}

static void send_stage(void *data)
{
    if (!waits_for_relay(data, send_stage))
        schedule(some_time(LONGEST_ROUND_TRIP), run_stage, data);
}

static Request *request_new(SimRelay *relay, SimFeed *feed, Request fields)
{
    Request *request = g_memdup2(&fields, sizeof fields);
    request->relay = relay;
    request->feed = feed;
    request->lease_row = relay->lease_row;
    g_ptr_array_add(relay->requests, request);
    return request;
}

/* ---- Heartbeats ---- */

static bool beat(Request *request)
{
    request->stage = NULL;
    request->refreshes = world.database.refreshes;
    memcpy(request->paused, world.database.paused, sizeof request->paused);
    return database_heartbeat(&request->beat);
}

static void on_beat(Request *request)
{
    SimRelay *relay = request->relay;
    relay->is_beating = false;
    if (request->fenced) {
        relay->is_fenced = true;
        relay->lease.send_until = 0;
    } else if (request->failed) {
        lease_on_failed(&relay->lease, relay_clock(relay));
    } else {
        lease_on_renewed(&relay->lease, relay_clock(relay), request->beat.database_time, request->beat.lanes,
                         request->beat.share);
        for (int i = 0; i < TRANSPORTS; i++) {
            relay->feeds[i].gate.paused = request->paused[i];
            relay->feeds[i].gate.clock_offset = relay->lease.clock_offset;
            gate_learn_of_life(&relay->feeds[i].gate, request->beat.alive_at[i], relay_clock(relay));
            if (request->refreshes != relay->refreshes)
                route_refresh(relay->feeds[i].route);
        }
        relay->refreshes = request->refreshes;
    }
}

void request_heartbeat(SimRelay *relay, Beat fields)
{
    relay->is_beating = true;
    send_stage(request_new(relay, NULL, (Request){.stage = beat, .answer = on_beat, .beat = fields}));
}

/* ---- Reads ---- */

static bool record_in_hand(Request *request)
{
    Read *read = request->read;
    request->stage = NULL;
    if (!read->events->len || !policy_tracks_doubt(request->feed->gate.policy))
        return true;
    for (unsigned i = 0; i < read->events->len; i++) {
        RowVersion version = event_version(read->events->pdata[i]);
        g_array_append_val(read->versions, version);
    }
    return database_record_in_hand(request->lease_row, request->feed->transport, read->versions);
}

static bool sample(Request *request)
{
    request->read->sample = database_sample(request->read->lists_writers);
    request->stage = record_in_hand;
    return true;
}

static bool release(Request *request)
{
    database_release(request->ticket, request->transport, request->lanes);
    request->stage = record_in_hand;
    return true;
}

static bool recheck(Request *request)
{
    trace("lease %d rechecked transport %d", request->lease_row, request->transport);
    database_recheck(request->read->versions);
    request->stage = NULL;
    return true;
}

static bool read_rows(Request *request)
{
    Read *read = request->read;
    if (read->kind == READ_REVIEW)
        request->ticket = database_review(request->transport, read);
    else
        database_read(request->transport, read);
    for (unsigned i = 0; i < read->events->len; i++) {
        Event *event = read->events->pdata[i];
        event->not_before += event->not_before ? request->relay->skew : 0;
    }
    trace("lease %d %s transport %d, above %" G_GINT64_FORMAT ", lanes %" G_GINT64_MODIFIER "x", request->lease_row,
          read->kind == READ_REVIEW ? "reviewed" : "read", request->feed->transport, read->floor, read->lanes);
    bool samples = read->kind == READ_PENDING && (read->must_sample || read->expects_rows || read->events->len);
    request->stage = samples ? sample : read->released != SEQ_END ? release : read->events->len ? record_in_hand : NULL;
    return true;
}

static void arrive_late(void *data)
{
    Request *ghost = data;
    release(ghost);
}

static void on_read(Request *request)
{
    /* A statement that its relay gave up on can still be on its way. */
    if (request->failed && request->stage == release) {
        Request *ghost =
            request_new(request->relay, NULL,
                        (Request){.ticket = request->ticket, .lanes = request->lanes, .transport = request->transport});
        schedule(pick(500) * MILLISECOND, arrive_late, ghost);
    }
    (request->failed ? route_on_read_failed : route_on_read)(request->feed->route, g_steal_pointer(&request->read),
                                                             relay_clock(request->relay));
}

void request_read(SimFeed *feed, Read *read)
{
    send_stage(request_new(feed->relay, feed,
                           (Request){.stage = read->kind == READ_RECHECK ? recheck : read_rows,
                                     .answer = on_read,
                                     .read = read,
                                     .lanes = read->lanes,
                                     .transport = feed->transport}));
}

/* ---- Settlements ---- */

static bool park(Request *request)
{
    Settlement *settlement = request->settlement;
    request->stage = NULL;
    settlement->parked_all = true;
    for (unsigned i = 0; i < settlement->parkings->len; i++) {
        const Parking *parking = &g_array_index(settlement->parkings, Parking, i);
        const Event *event = parking->event;
        ParkedRow row = {.state = parking->fate.kind == FATE_DEAD ? PARKED_DEAD : PARKED_WAITING,
                         .failed_before = event->failed_before,
                         .needs_token = event->needs_token,
                         .may_have_arrived = event->view.may_have_arrived,
                         .is_unknown = g_str_equal(parking->fate.failure_class, "unknown"),
                         .was_rejected = g_str_equal(parking->fate.failure_class, "rejected"),
                         .content = content_of(event),
                         .attempts = event->view.attempts,
                         .first_failure_at = event->first_failure_at,
                         .next_attempt_at = world.now + parking->fate.delay};
        bool found;
        if (!database_park(request->lease_row, event, row, &found))
            return false;
        settlement->parked_all &= found;
    }
    return true;
}

static bool remove_confirmed(Request *request)
{
    request->stage = park;
    return database_remove(request->lease_row, request->settlement->confirmed);
}

static void on_settled(Request *request)
{
    route_on_settled(request->feed->route,
                     request->fenced   ? SETTLE_ABANDONED
                     : request->failed ? SETTLE_FAILED
                                       : SETTLE_DONE,
                     relay_clock(request->relay));
}

void request_settlement(SimFeed *feed, Settlement *settlement)
{
    send_stage(request_new(feed->relay, feed,
                           (Request){.stage = remove_confirmed, .answer = on_settled, .settlement = settlement}));
}

/* ---- Sends: one request for each key's run ---- */

static void give_verdicts(Request *request, unsigned from, outboxd_result result)
{
    for (unsigned i = from; i < request->run->len; i++) {
        Event *event = request->run->pdata[i];
        event->verdict = result.verdict;
        event->view.may_have_arrived |= result.may_have_arrived;
        event_set_answer(event, &result);
    }
}

static void reach_destination(void *data)
{
    Request *request = data;
    for (unsigned i = 0; i < request->run->len; i++) {
        const Event *event = request->run->pdata[i];
        outboxd_result result = destination_receive(event);
        trace("event %d from lease %d gets verdict %d", (int)event->seq, request->lease_row, result.verdict);
        give_verdicts(request, i, result);
        if (result.verdict != OUTBOXD_CONFIRMED)
            break;
    }
    if (request->cancels != request->relay->cancels)
        give_verdicts(request, 0, (outboxd_result){.verdict = VERDICT_CANCELLED, .may_have_arrived = true});
    /* A slow confirm can come after the quick refusals of an outage that began later. */
    Micros longest = request->feed->gate.policy->timeout / 2;
    bool is_slow = world.destinations[request->feed->transport].confirms_slowly &&
                   ((Event *)request->run->pdata[0])->verdict == OUTBOXD_CONFIRMED;
    schedule(is_slow ? longest : some_time(longest), deliver_answer, request);
}

static void start_sending(void *data)
{
    Request *request = data;
    const SimRelay *relay = request->relay;
    if (waits_for_relay(request, start_sending))
        return;
    if (request->cancels != relay->cancels || relay_clock(relay) >= relay->lease.send_until) {
        give_verdicts(request, 0, (outboxd_result){.verdict = OUTBOXD_RETURNED});
        schedule(1, deliver_answer, request);
        return;
    }
    const LeaseRow *lease = &world.database.leases[request->lease_row];
    int64_t seq = ((Event *)request->run->pdata[0])->seq;
    if (!lease->exists || !row_is_in(seq, lease->lanes))
        violated("event %d was sent by a relay that does not hold its lane", (int)seq);
    schedule(some_time(request->feed->gate.policy->timeout / 2), reach_destination, request);
}

static void on_verdicts(Request *request)
{
    for (unsigned i = request->run->len; i-- > 0;)
        route_on_verdict(request->run->pdata[i], relay_clock(request->relay));
}

static void check_freshness(const Event *event)
{
    Micros ended_at = world.database.rows[event->seq].ended_at[content_of(event)];
    /* Only a frozen relay waits long enough for two rechecks in a row to be slow. */
    if (ended_at && world.now - ended_at > SECOND && !world.has_faults)
        violated("event %d was sent more than a second after its row changed", (int)event->seq);
}

void request_sends(SimFeed *feed, const GPtrArray *events)
{
    for (unsigned i = 0; i < events->len; i++)
        check_freshness(events->pdata[i]);
    for (unsigned i = 0; i < events->len;) {
        Request fields = {.answer = on_verdicts, .run = g_ptr_array_new(), .cancels = feed->relay->cancels};
        do
            g_ptr_array_add(fields.run, events->pdata[i++]);
        while (i < events->len && ((Event *)events->pdata[i])->view.follows);
        schedule(some_time(MILLISECOND), start_sending, request_new(feed->relay, feed, fields));
    }
}
