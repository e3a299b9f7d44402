/* read --> batch --> commit batch and position together --> confirm the slot
 *
 * The server streams only committed transactions, in commit order, so a batch may end anywhere, even inside one: after
 * a restart that transaction comes again, and its first `inserts` rows are skipped. Progress through WAL that holds no
 * events is stored before it is confirmed too, so a slot that is ahead of the stored position always means a gap.
 *
 * The server describes the table again after any change to it or to its publication. The catalog is then checked before
 * anything more is stored, so that events from after a gap do not overtake those in it. */
#include "store/stream.h"

#include "store/relations.h"
#include "store/slot.h"
#include "store/spool.h"
#include "store/sql_text.h"

#include <poll.h>

#define UNDEFINED_OBJECT "42704"
#define CHECK_INTERVAL (3 * SECOND) /* Also how often an idle position is stored. */
#define IDLE_STATUS_INTERVAL SECOND
#define BUSY_STATUS_INTERVAL (100 * MILLISECOND)
/* A transaction that the server sends this long after its commit has more behind it, */
#define BEHIND (100 * MILLISECOND)
#define LONGEST_GATHERING (20 * MILLISECOND) /* and waits for them, this long at most. */
/* Waking a reader costs the server more than a message does. Past this many wake-ups in a period, we nap between reads.
 */
#define WAKE_PERIOD (10 * MILLISECOND)

enum {
    MOST_WAKES = 32,
    NAP_MS = 1,
    BATCH_BYTES = 1024 * 1024,
    MESSAGES_PER_GULP = 16384
};

struct Stream {
    Db *db, *wire;
    PGconn *connection; /* The wire's. */
    const Capture *capture;
    Spool *spool;
    char *sender; /* The server's process id. */
    PgoutputMessage message;

    Position stored, read;
    Lsn confirmed;
    /* A standby's copy of the slot must not run ahead of its copy of the spool. So where the server streams only what
     * the standbys have, `candidate` is confirmed once the stream has passed the commit that stored it. */
    bool awaits_standbys;
    Lsn candidate, candidate_committed_at;

    Relations *relations;
    uint32_t relation; /* The one that the spool expects. */
    bool in_transaction;
    int64_t inserts_seen, committed_at;

    bool is_dry, is_behind, is_busy, owes_reply;
    bool must_check; /* Before the next store. */
    Micros silence_limit, heard_at, status_at, check_at, gathering_since, period_ends_at;
    unsigned wakes;
};

static void set_position(Stream *stream, Lsn lsn)
{
    if (lsn > stream->read.lsn)
        stream->read = (Position){lsn, 0};
}

static bool on_insert(Stream *stream, const PgoutputMessage *message, GError **error)
{
    if (message->relation != stream->relation) {
        const PgoutputMessage *relation = relations_find(stream->relations, message->relation);
        if (!relation)
            return true;
        spool_describe(stream->spool, relation);
        stream->relation = message->relation;
    }
    if (++stream->inserts_seen <= stream->read.inserts)
        return true;
    if (!spool_add(stream->spool, message, stream->committed_at, error))
        return false;
    stream->read.inserts = stream->inserts_seen;
    return true;
}

static bool on_message(Stream *stream, const PgoutputMessage *message, outboxd_bytes bytes, GError **error)
{
    stream->is_busy |= message->kind != PGOUTPUT_KEEPALIVE;
    switch (message->kind) {
    case PGOUTPUT_KEEPALIVE:
        stream->owes_reply |= message->wants_reply;
        if (!stream->in_transaction) {
            stream->is_behind = false;
            set_position(stream, message->lsn);
        }
        return true;
    case PGOUTPUT_BEGIN:
        stream->in_transaction = true;
        stream->inserts_seen = 0;
        stream->committed_at = message->committed_at;
        stream->is_behind = message->sent_at - BEHIND > message->committed_at;
        set_position(stream, message->lsn);
        return true;
    case PGOUTPUT_COMMIT:
        stream->in_transaction = false;
        set_position(stream, message->lsn);
        return true;
    case PGOUTPUT_RELATION:
        if (relations_note(stream->relations, message, bytes)) {
            stream->relation = 0;
            stream->must_check = true;
        }
        return true;
    case PGOUTPUT_TYPE:
        spool_describe_type(stream->spool, message);
        return true;
    case PGOUTPUT_INSERT:
        return on_insert(stream, message, error);
    default:
        return true;
    }
}

static bool fail_as_ended(Stream *stream, GError **error)
{
    g_autoptr(PGresult) result = PQgetResult(stream->connection);
    /* Before PostgreSQL 18, a slot never gets past WAL from a time when its publication was missing. */
    if (g_strcmp0(PQresultErrorField(result, PG_DIAG_SQLSTATE), UNDEFINED_OBJECT) == 0)
        return fail(error, ERROR_SCHEMA,
                    "[outbox %s]: PostgreSQL cannot decode the WAL after position " LSN_FORMAT " (%s), which leaves a "
                    "gap; to start afresh, run `outboxd capture remove %s`, then `outboxd init`",
                    stream->capture->name, LSN_PARTS(stream->read.lsn),
                    PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY), stream->capture->name);
    return db_check(stream->wire, result, error) && fail(error, ERROR_UNREACHABLE, "PostgreSQL ended the stream");
}

/* Reads until the socket is dry or the batch is full. */
static bool gulp(Stream *stream, bool *heard, GError **error)
{
    stream->is_dry = false;
    for (int i = 0; i < MESSAGES_PER_GULP && spool_bytes(stream->spool) < BATCH_BYTES; i++) {
        char *bytes = NULL;
        int size = PQgetCopyData(stream->connection, &bytes, true);
        if (size == 0 && !PQconsumeInput(stream->connection))
            return db_check(stream->wire, NULL, error);
        if (size == 0)
            size = PQgetCopyData(stream->connection, &bytes, true);
        if (size < 0)
            return fail_as_ended(stream, error);
        if ((stream->is_dry = size == 0))
            break;
        *heard = true;
        bool understood = pgoutput_parse(bytes, (size_t)size, &stream->message)
                              ? on_message(stream, &stream->message, (outboxd_bytes){bytes, (size_t)size}, error)
                              : fail(error, ERROR_FAILED, "PostgreSQL streamed a malformed message");
        PQfreemem(bytes);
        if (!understood)
            return false;
    }
    return true;
}

static bool store(Stream *stream, GError **error)
{
    bool nominates = stream->awaits_standbys && stream->candidate == stream->confirmed;
    if (!spool_store(stream->spool, stream->db, stream->stored, stream->read,
                     nominates ? &stream->candidate_committed_at : NULL, error))
        return false;
    stream->stored = stream->read;
    stream->gathering_since = NEVER;
    if (nominates || !stream->awaits_standbys)
        stream->candidate = stream->stored.lsn;
    return true;
}

static bool send_status(Stream *stream, Micros now, GError **error)
{
    if (!stream->awaits_standbys || stream->read.lsn >= stream->candidate_committed_at)
        stream->confirmed = stream->candidate;
    char status[PGOUTPUT_STATUS_BYTES];
    pgoutput_write_status(status, stream->read.lsn, stream->confirmed, now >= stream->heard_at + IDLE_STATUS_INTERVAL);
    stream->status_at = now;
    stream->is_busy = stream->owes_reply = false;
    db_enter(stream->wire, NULL);
    bool sent = PQputCopyData(stream->connection, status, sizeof status) == 1 && PQflush(stream->connection) == 0;
    db_leave(stream->wire, true);
    return sent || db_check(stream->wire, NULL, error);
}

/* A server that works through a large transaction of other tables answers nothing, and must be left to finish. */
static bool check_silence(Stream *stream, Micros now, GError **error)
{
    if (now < stream->heard_at + stream->silence_limit)
        return true;
    g_autoptr(PGresult) working = db_query(stream->db,
                                           "SELECT FROM pg_stat_activity WHERE pid = $1 "
                                           "AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')",
                                           TEXT_PARAMS(stream->sender), error);
    return working &&
           (PQntuples(working) || fail(error, ERROR_UNREACHABLE, "lost the replication connection: no answer in time"));
}

static bool check(Stream *stream, Micros now, GError **error)
{
    CaptureState state;
    stream->check_at = now + CHECK_INTERVAL;
    stream->must_check = false;
    if (!capture_verify(stream->db, stream->capture, &state, error))
        return false;
    stream->awaits_standbys = state.awaits_standbys;
    return check_silence(stream, now, error);
}

static Micros status_due(const Stream *stream)
{
    return stream->status_at + (stream->is_busy ? BUSY_STATUS_INTERVAL : IDLE_STATUS_INTERVAL);
}

static bool is_batch_due(const Stream *stream, Micros now)
{
    size_t bytes = spool_bytes(stream->spool);
    bool expects_more = stream->is_behind || stream->in_transaction || !stream->is_dry;
    return bytes >= BATCH_BYTES || (bytes && (!expects_more || now - stream->gathering_since >= LONGEST_GATHERING));
}

/* Returns whether bytes are waiting, which may be only a part of a large message. */
static bool wait_for_server(Stream *stream, int wake_fd)
{
    Micros now = clock_now();
    if (now >= stream->period_ends_at) {
        stream->period_ends_at = now + WAKE_PERIOD;
        stream->wakes = 0;
    }
    struct pollfd watched[] = {{wake_fd, POLLIN, 0}, {PQsocket(stream->connection), POLLIN, 0}};
    if (poll(&watched[1], 1, 0) > 0)
        return true;
    if (++stream->wakes > MOST_WAKES || (stream->is_behind && spool_bytes(stream->spool)))
        poll(watched, 1, NAP_MS);
    Micros until = spool_bytes(stream->spool) ? stream->gathering_since + LONGEST_GATHERING : status_due(stream);
    return poll(watched, 2, (int)(MAX(until - now, 0) / MILLISECOND) + 1) > 0 && watched[1].revents;
}

/* The rows before a change of columns need the present mapping, so they are stored; those after it need the next.
 * A gap that the catalog shows is the better explanation. */
static void give_up(Stream *stream, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (check(stream, clock_now(), &fault))
        store(stream, NULL);
    if (error_is(fault, ERROR_SCHEMA)) {
        g_clear_error(error);
        g_propagate_error(error, g_steal_pointer(&fault));
    } else {
        capture_record_error(stream->db, stream->capture, *error);
    }
}

bool stream_advance(Stream *stream, int wake_fd, Lsn goal, bool *spooled, GError **error)
{
    bool heard = stream->is_dry && wait_for_server(stream, wake_fd);
    if (!gulp(stream, &heard, error)) {
        if (error_is(*error, ERROR_SCHEMA))
            give_up(stream, error);
        return false;
    }
    Micros now = clock_now();
    if (heard)
        stream->heard_at = now;
    if (spool_bytes(stream->spool))
        stream->gathering_since = MIN(stream->gathering_since, now);

    /* A server that shuts down asks for replies until all is confirmed. Storing fails by then, and we hang up. */
    bool checks = stream->must_check || now >= stream->check_at;
    bool reaches_goal = stream->stored.lsn < goal && stream->read.lsn >= goal;
    if (checks && !check(stream, now, error))
        return false;
    if (checks || reaches_goal || stream->owes_reply || is_batch_due(stream, now)) {
        *spooled = spool_bytes(stream->spool) > 0;
        if (!store(stream, error))
            return false;
    }
    return (!checks && !stream->owes_reply && now < status_due(stream)) || send_status(stream, now, error);
}

static bool free_slot(Stream *stream, const char *relay_id, CaptureState *state, GError **error)
{
    g_autoptr(PGresult) evicted =
        capture_query(stream->db, stream->capture, sql_capture_evict, TEXT_PARAMS(relay_id), error);
    if (!evicted || !capture_verify(stream->db, stream->capture, state, error))
        return false;
    return !state->reader || fail(error, ERROR_FAILED, "the slot %s is in use by the server process %d",
                                  stream->capture->slot, (int)state->reader);
}

static bool claim(Stream *stream, const char *relay_id, GError **error)
{
    g_autoptr(PGresult) sender = db_ask(stream->wire, SPELLING_SETTINGS "SELECT pg_backend_pid()", error);
    if (!sender)
        return false;
    stream->sender = g_strdup(result_text(sender, 0, 0));
    g_autoptr(PGresult) row =
        capture_query(stream->db, stream->capture, sql_capture_claim, TEXT_PARAMS(relay_id, stream->sender), error);
    if (!row)
        return false;
    if (!PQntuples(row))
        return fail(error, ERROR_SCHEMA, "[outbox %s]: its capture was removed", stream->capture->name);
    stream->stored = stream->read = (Position){lsn_parse(result_text(row, 0, 0)), result_int(row, 0, 1, 0)};
    for (int i = 0; i < PQntuples(row); i++)
        relations_add(stream->relations, (uint32_t)result_int(row, i, 2, 0));
    return true;
}

static bool start(Stream *stream, GError **error)
{
    /* A list of names, in a literal of the replication grammar, where a backslash is nothing special. */
    g_autoptr(GString) names = g_string_new(g_hash_table_lookup(stream->capture->fragments, "publication_name"));
    g_string_replace(names, "'", "''", 0);
    g_autofree char *command = g_strdup_printf("START_REPLICATION SLOT \"%s\" LOGICAL " LSN_FORMAT
                                               " (proto_version '1', publication_names '%s')",
                                               stream->capture->slot, LSN_PARTS(stream->stored.lsn), names->str);
    if (!db_script(stream->wire, command, error))
        return false;
    stream->connection = db_enter(stream->wire, NULL);
    return db_leave(stream->wire, true);
}

Stream *stream_open(Db *db, Db *wire, const Capture *capture, const char *relay_id, GError **error)
{
    Stream *stream = g_new0(Stream, 1);
    stream->db = db;
    stream->wire = wire;
    stream->capture = capture;
    stream->spool = spool_new(capture);
    stream->relations = relations_new(capture->mapping->table);
    CaptureState state;
    if (!free_slot(stream, relay_id, &state, error) || !capture_prepare_wire(wire, error) ||
        !claim(stream, relay_id, error) || !slot_enable_failover(wire, capture, &state, error) ||
        !start(stream, error)) {
        stream_close(stream);
        return NULL;
    }
    stream->confirmed = stream->candidate = state.confirmed;
    stream->awaits_standbys = state.awaits_standbys;
    stream->silence_limit = MAX(db_timeout(wire), 3 * IDLE_STATUS_INTERVAL);
    stream->heard_at = stream->status_at = clock_now();
    stream->must_check = true; /* Only now is the slot ours, so that nobody else can move it. */
    stream->gathering_since = NEVER;
    return stream;
}

void stream_close(Stream *stream)
{
    if (stream->connection && PQstatus(stream->connection) == CONNECTION_OK)
        send_status(stream, clock_now(), NULL);
    db_disconnect(stream->wire);
    spool_free(stream->spool);
    relations_free(stream->relations);
    g_free(stream->sender);
    g_free(stream);
}

Lsn stream_position(const Stream *stream)
{
    return stream->stored.lsn;
}
