/* What the statements in src/store/sql do, on arrays. */
#include "world.h"

#define FOR_EACH_ROW(row, seq) for (int64_t seq = 1; (seq) <= db->last_value && ((row) = &db->rows[seq]); (seq)++)

static Database *const db = &world.database;

bool row_is_in(int64_t seq, Lanes lanes)
{
    int key = db->rows[seq].key;
    return lanes >> ((key == NO_KEY ? seq : key) * 37 % LANE_COUNT) & 1;
}

static bool is_listed(const GArray *seqs, int64_t seq)
{
    for (unsigned i = 0; i < seqs->len; i++) {
        if (g_array_index(seqs, int64_t, i) == seq)
            return true;
    }
    return false;
}

static bool is_held(int64_t seq)
{
    const Row *row = &db->rows[seq];
    for (const Row *earlier = &db->rows[1]; row->key != NO_KEY && earlier < row; earlier++) {
        if (earlier->parked.state && earlier->parked.holds && earlier->key == row->key &&
            earlier->transport == row->transport)
            return true;
    }
    return false;
}

static bool is_spilled(const Read *read, const Row *row)
{
    for (unsigned i = 0; row->key != NO_KEY && i < read->spilled->len; i++) {
        const Row *example = &db->rows[g_array_index(read->spilled, int64_t, i)];
        if (example->state == ROW_PENDING && example->key == row->key)
            return true;
    }
    return false;
}

/* Returns whether the read is full. */
static bool add_event(Read *read, int64_t seq, size_t *bytes)
{
    static const char payload[20000];
    const Row *row = &db->rows[seq];
    char key[16];
    g_snprintf(key, sizeof key, "%d", row->key);
    Event *event =
        event_new(&(outboxd_event){.id = "id",
                                   .topic = seq % 7 ? "usual" : "other",
                                   .key = {row->key == NO_KEY ? NULL : key, row->key == NO_KEY ? 0 : strlen(key)},
                                   .payload = {payload, row->size}});
    event->seq = seq;
    event->digests = (RowDigests){row->content, row->content};
    trace("event %d is %s", (int)seq, read->kind == READ_REVIEW ? "due" : "read");
    const Policy *policy = &world.policies[row->transport];
    if (row->doubted_since && (row->doubted_contents >> row->content & 1) && policy_tracks_doubt(policy)) {
        event->view.may_have_arrived = true;
        event->not_before = row->doubted_since + policy->timeout;
    }
    if (read->kind == READ_REVIEW) {
        event->parked = true;
        event->view.attempts = row->parked.attempts;
        bool asks_first = row->parked.is_replay && policy->on_unknown == UNKNOWN_LOOK_UP;
        event->view.may_have_arrived |= (row->parked.may_have_arrived || asks_first) &&
                                        (!row->parked.content || row->parked.content == row->content);
        event->was_spared = row->parked.was_rejected && !row->parked.is_replay;
        event->first_failure_at = row->parked.first_failure_at;
        event->failed_before = row->parked.failed_before;
        event->needs_token = row->parked.needs_token;
    }
    g_ptr_array_add(read->events, event);
    *bytes += event->size_bytes;
    return read->events->len == read->max_rows || *bytes >= read->max_bytes;
}

void database_read(int transport, Read *read)
{
    size_t bytes = 0;
    const Row *row;
    FOR_EACH_ROW (row, seq) {
        if (seq <= read->floor || row->state != ROW_PENDING)
            continue;
        if (seq > read->ceiling) {
            read->through = seq - 1;
            return;
        }
        if (row->transport != transport || !row_is_in(seq, read->lanes) || is_listed(read->in_hand, seq) ||
            is_spilled(read, row) || (read->any_parked && (row->parked.state || is_held(seq))))
            continue;
        if (add_event(read, seq, &bytes)) {
            read->through = seq;
            return;
        }
    }
}

static int compare_due(const void *left, const void *right)
{
    Micros first = db->rows[*(const int64_t *)left].parked.next_attempt_at;
    Micros second = db->rows[*(const int64_t *)right].parked.next_attempt_at;
    return (first > second) - (first < second);
}

/* The longest due go first, or a few events that always fail could fill every review. */
static void add_due_events(Read *read, GArray *due)
{
    size_t bytes = 0;
    bool is_full = read->max_rows == 0;
    g_array_sort(due, compare_due);
    for (unsigned i = 0; i < due->len && !is_full; i++)
        is_full = add_event(read, g_array_index(due, int64_t, i), &bytes);
    g_ptr_array_sort(read->events, events_compare_seq);
}

uint64_t database_review(int transport, Read *read)
{
    uint64_t ticket = ++world.next_id;
    g_autoptr(GArray) due = g_array_new(false, false, sizeof(int64_t));
    Row *row;
    FOR_EACH_ROW (row, seq) {
        ParkedRow *parked = &row->parked;
        read->any_parked |= parked->state != NOT_PARKED;
        if (!parked->state || row->transport != transport || !row_is_in(seq, read->lanes))
            continue;
        if (parked->releasing) {
            read->released = MIN(read->released, seq);
            if (!parked->first_ticket)
                parked->first_ticket = ticket;
            parked->last_ticket = ticket;
        } else if (parked->state == PARKED_WAITING && parked->next_attempt_at > world.now) {
            read->next_due = MIN(read->next_due, parked->next_attempt_at - world.now);
        } else if (parked->state == PARKED_WAITING && row->state == ROW_PENDING && !is_held(seq) &&
                   (read->with_charged || !parked->needs_token) && !is_listed(read->in_hand, seq)) {
            g_array_append_val(due, seq);
        }
    }
    add_due_events(read, due);
    return ticket;
}

void database_release(uint64_t ticket, int transport, Lanes lanes)
{
    Row *row;
    FOR_EACH_ROW (row, seq) {
        ParkedRow *parked = &row->parked;
        if (!parked->releasing || ticket < parked->first_ticket || ticket > parked->last_ticket ||
            row->transport != transport || !row_is_in(seq, lanes))
            continue;
        trace("event %d is released", (int)seq);
        parked->holds = parked->releasing = false;
        parked->first_ticket = parked->last_ticket = 0;
        if (parked->state == PARKED_CLEARED)
            *parked = (ParkedRow){0};
    }
}

Sample database_sample(bool lists_writers)
{
    if (!lists_writers)
        return (Sample){db->last_value, 1, 1, NULL};
    Sample sample = {db->last_value, 1, 1, g_array_new(false, false, sizeof(Writer))};
    for (const Session *session = db->sessions; session < db->sessions + WRITERS; session++) {
        Writer writer = {.id = session->lock_id, .open_xid = session->has_xid, .prepared = session->prepared};
        if (session->lock_id)
            g_array_append_val(sample.writers, writer);
    }
    return sample;
}

static VersionState state_of(int64_t seq, unsigned content)
{
    const Row *row = &db->rows[seq];
    return row->state != ROW_PENDING ? VERSION_GONE : row->content == content ? VERSION_CURRENT : VERSION_CHANGED;
}

void database_recheck(GArray *versions)
{
    for (unsigned i = 0; i < versions->len; i++) {
        RowVersion *version = &g_array_index(versions, RowVersion, i);
        version->state = state_of(version->seq, version->digests.whole);
    }
}

bool database_record_in_hand(int lease, int transport, const GArray *versions)
{
    const Row *row;
    FOR_EACH_ROW (row, seq) {
        if (row->transport == transport)
            db->leases[lease].in_hand[seq] = 0;
    }
    for (unsigned i = 0; i < versions->len; i++) {
        const RowVersion *version = &g_array_index(versions, RowVersion, i);
        db->leases[lease].in_hand[version->seq] = version->digests.payload;
    }
    return db->leases[lease].exists;
}

bool database_remove(int lease, const GPtrArray *events)
{
    for (unsigned i = 0; db->leases[lease].exists && i < events->len; i++) {
        Event *event = events->pdata[i];
        int64_t seq = event->seq;
        Row *row = &db->rows[seq];
        VersionState state = state_of(seq, content_of(event));
        event->has_changed = state == VERSION_CHANGED;
        if (state != VERSION_CURRENT)
            continue;
        if (!(row->arrived >> row->content & 1))
            violated("event %d was settled, and its content never arrived", (int)seq);
        trace("event %d is settled", (int)seq);
        row->state = ROW_SETTLED;
        if (row->parked.state) {
            row->parked.state = PARKED_CLEARED;
            row->parked.releasing = true;
        }
    }
    return db->leases[lease].exists;
}

bool database_park(int lease, const Event *event, ParkedRow parked, bool *found)
{
    int64_t seq = event->seq;
    Row *row = &db->rows[seq];
    *found = state_of(seq, content_of(event)) == VERSION_CURRENT;
    if (!db->leases[lease].exists || !*found)
        return db->leases[lease].exists;
    if (!row_is_in(seq, db->leases[lease].lanes))
        violated("event %d was parked by a relay that has given up its lane", (int)seq);
    if (parked.state == PARKED_DEAD && !parked.is_unknown && !row->may_be_blamed)
        violated("event %d became a dead letter through no fault of its own", (int)seq);
    parked.was_skipped = row->parked.state == PARKED_DEAD && parked.state != PARKED_DEAD;
    if (row->parked.state == PARKED_DEAD)
        parked.state = PARKED_DEAD;
    parked.holds = true;
    parked.releasing = parked.state == PARKED_DEAD && !world.policies[row->transport].dead_letter_holds_key;
    row->excused |= parked.releasing;
    row->parked = parked;
    trace("event %d is parked, %s", (int)seq, parked.state == PARKED_DEAD ? "dead" : "waiting");
    if (parked.may_have_arrived)
        row->doubted_since = 0;
    return true;
}

static void end_expired_leases(void)
{
    for (LeaseRow *lease = db->leases; lease < db->leases + db->lease_count; lease++) {
        if (!lease->exists || lease->expires_at >= world.now)
            continue;
        lease->exists = false;
        Row *row;
        FOR_EACH_ROW (row, seq) {
            if (lease->in_hand[seq]) {
                row->doubted_since = MAX(row->doubted_since, lease->expires_at);
                row->doubted_contents |= 1U << lease->in_hand[seq];
            }
        }
    }
}

bool database_heartbeat(Beat *beat)
{
    LeaseRow *own = &db->leases[beat->lease];
    if (beat->joining && !own->exists)
        *own = (LeaseRow){.exists = true};
    if (!own->exists || own->beat >= beat->beat)
        return false;
    own->beat = beat->beat;
    own->expires_at = world.now + world.lease;
    own->lanes &= beat->lanes;
    own->wants_lanes = beat->wants_lanes;
    end_expired_leases();
    beat->database_time = world.now;
    for (int i = 0; i < TRANSPORTS; i++)
        beat->alive_at[i] = db->alive_at[i] = MAX(db->alive_at[i], beat->alive_at[i]);

    Lanes taken = 0;
    int sharers = 0, rank = 0;
    for (const LeaseRow *lease = db->leases; lease < db->leases + db->lease_count; lease++) {
        taken |= lease->exists ? lease->lanes : 0;
        sharers += lease->exists && lease->wants_lanes;
        rank += lease->exists && lease->wants_lanes && lease < own;
    }
    beat->share = beat->wants_lanes && sharers ? LANE_COUNT / sharers + (rank < LANE_COUNT % sharers) : 0;
    for (int lane = 0; lane < LANE_COUNT && lanes_count(own->lanes) < beat->share; lane++)
        own->lanes |= ~taken & (Lanes)1 << lane;
    beat->lanes = own->lanes;
    return true;
}

void database_leave(int lease)
{
    db->leases[lease].exists = false;
}

void operator_skip(int64_t seq)
{
    Row *row = &db->rows[seq];
    if (row->state != ROW_PENDING || row->parked.state == PARKED_DEAD)
        return;
    row->parked.state = PARKED_DEAD;
    row->parked.holds = row->parked.was_skipped = true;
    row->parked.releasing = !world.policies[row->transport].dead_letter_holds_key;
    row->excused |= row->parked.releasing;
    trace("event %d is skipped", (int)seq);
    db->refreshes++;
}

void operator_replay(int64_t seq)
{
    Row *row = &db->rows[seq];
    if (row->parked.state != PARKED_DEAD)
        return;
    trace("event %d is replayed", (int)seq);
    row->flaw = FLAW_NONE;
    bool in_doubt = row->parked.may_have_arrived && !row->parked.is_unknown;
    bool waits = in_doubt || (!row->parked.was_skipped && world.policies[row->transport].on_unknown == UNKNOWN_LOOK_UP);
    row->parked = (ParkedRow){.state = waits ? PARKED_WAITING : PARKED_CLEARED,
                              .holds = true,
                              .releasing = !waits,
                              .is_replay = true,
                              .may_have_arrived = in_doubt};
}

void operator_discard(int64_t seq)
{
    Row *row = &db->rows[seq];
    if (row->parked.state != PARKED_DEAD || row->state != ROW_PENDING)
        return;
    trace("event %d is discarded", (int)seq);
    row->state = ROW_DISCARDED;
    row->ended_at[row->content] = world.now;
    row->excused = row->parked.releasing = true;
    row->parked.state = PARKED_CLEARED;
}

void database_sweep_orphans(void)
{
    Row *row;
    FOR_EACH_ROW (row, seq) {
        if (row->parked.state && row->state != ROW_PENDING) {
            row->parked.state = PARKED_CLEARED;
            row->parked.releasing = true;
        }
    }
}
