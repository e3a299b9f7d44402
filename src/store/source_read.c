/* Reads and reviews. Rows come by COPY, one message at a time, so memory is bounded whatever their sizes.
 * A step is one transaction in one message; a relay that freezes leaves none open. */
#include "store/rows.h"
#include "store/source.h"
#include "store/sql_text.h"

/* Rows beyond the budget are read and dropped. Past this much, reconnecting is quicker. */
#define MOST_BYTES_DROPPED ((size_t)64 << 20)

typedef struct {
    Db *db;
    const Source *source;
    Read *read;
    char *relay;        /* As a literal. */
    GPtrArray *results; /* Of the last step's SELECTs. */
    bool cut_short;
    bool abandoned; /* The step's connection was dropped after the rows that were wanted. */
} Reading;

static void reading_clear(Reading *reading)
{
    g_free(reading->relay);
    g_ptr_array_unref(reading->results);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reading, reading_clear)

static bool take_rows(Reading *reading, PGconn *connection, GError **error)
{
    Read *read = reading->read;
    RowDecoder decoder;
    row_decoder_init(&decoder, reading->source->policy, clock_now());
    size_t taken = 0, dropped = 0;
    bool succeeded = true;
    char *message;
    for (int size; succeeded && !reading->abandoned && (size = PQgetCopyData(connection, &message, false)) > 0;
         PQfreemem(message)) {
        Event *event;
        if (read->events->len > 0 && taken >= read->max_bytes) {
            reading->cut_short = true;
            dropped += size;
            reading->abandoned = dropped > MOST_BYTES_DROPPED;
        } else if (!row_decode(&decoder, message, size, &event)) {
            succeeded = fail(error, ERROR_SCHEMA, "a row of %s has an unexpected shape; run `outboxd check`",
                             reading->source->outbox->table);
        } else if (event) {
            taken += event->size_bytes;
            g_ptr_array_add(read->events, event);
        }
    }
    row_decoder_fini(&decoder);
    return succeeded;
}

static bool run_step(Reading *reading, const char *statements, GError **error)
{
    Db *db = reading->db;
    PGconn *connection = db_enter(db, error);
    if (!connection)
        return false;
    g_autofree char *sql = g_strconcat(db_reading_preamble(db), statements, "COMMIT", NULL);
    g_ptr_array_set_size(reading->results, 0);
    reading->abandoned = false;
    bool succeeded = PQsendQuery(connection, sql) || db_check(db, NULL, error);
    for (PGresult *result; (result = PQgetResult(connection));) {
        ExecStatusType status = PQresultStatus(result);
        succeeded = succeeded && db_check(db, result, error);
        if (status == PGRES_TUPLES_OK)
            g_ptr_array_add(reading->results, result);
        else
            PQclear(result);
        if (status == PGRES_COPY_OUT &&
            (!(succeeded = succeeded && take_rows(reading, connection, error)) || reading->abandoned))
            break;
    }
    if (reading->abandoned)
        db_disconnect(db);
    return db_leave(db, succeeded) || outbox_explain_failure(reading->source->outbox, error);
}

static bool run_write(Reading *reading, const char *statement, GError **error)
{
    return db_execute(reading->db, statement, NULL, error) || outbox_explain_failure(reading->source->outbox, error);
}

static char *bigint(int64_t number)
{
    return g_strdup_printf("'%" G_GINT64_FORMAT "'::bigint", number);
}

static char *bigint_array(const GArray *numbers)
{
    GString *sql = g_string_new("'{");
    for (unsigned i = 0; i < numbers->len; i++) {
        char text[24];
        g_snprintf(text, sizeof text, "%s%" G_GINT64_FORMAT, i ? "," : "", g_array_index(numbers, int64_t, i));
        g_string_append(sql, text);
    }
    return g_string_free(g_string_append(sql, "}'::bigint[]"), false);
}

static char *doubt_age(const Source *source, const char *seq)
{
    return policy_tracks_doubt(source->policy) ? sql_fill(sql_doubt_age, source->fragments, "seq", seq, NULL)
                                               : g_strdup("NULL::bigint");
}

static void append_filled(GString *sql, char *filled)
{
    g_string_append(sql, filled);
    g_free(filled);
}

static char *pending_columns(const Source *source)
{
    if (!source->outbox->has_retry_columns && !policy_tracks_doubt(source->policy))
        return g_strdup(outbox_fragment(source->outbox, "row"));
    g_autofree char *age = doubt_age(source, outbox_fragment(source->outbox, "seq"));
    return sql_fill("{row}, {attempts}, CASE WHEN {next_attempt_at} > now() THEN (extract(epoch FROM "
                    "least({next_attempt_at}, now() + interval '100 years') - now()) * 1e6)::bigint END, {age}",
                    source->fragments, "age", age, NULL);
}

static void append_pending_read(GString *sql, const Source *source, const Read *read)
{
    g_autoptr(GString) readable = g_string_new(NULL);
    append_filled(readable, source_readable(source, read->lanes, read->any_parked));
    if (read->spilled->len) {
        g_autofree char *spilled = bigint_array(read->spilled);
        append_filled(readable,
                      sql_fill(" AND NOT coalesce({key} COLLATE \"C\" = ANY (ARRAY(SELECT {key} FROM {table} e "
                               "WHERE {seq} = ANY ({spilled}) AND {pending})), false)",
                               source->fragments, "spilled", spilled, NULL));
    }
    g_autofree char *row = pending_columns(source);
    g_autofree char *floor = bigint(read->floor), *ceiling = bigint(read->ceiling), *limit = bigint(read->max_rows);
    g_autofree char *in_hand = bigint_array(read->in_hand);
    append_filled(sql, sql_fill(sql_read, source->fragments, "row", row, "floor", floor, "ceiling", ceiling, "readable",
                                readable->str, "in_hand", in_hand, "limit", limit, NULL));
}

static void append_sample(GString *sql, const Reading *reading)
{
    const Source *source = reading->source;
    append_filled(sql, sql_fill(sql_sample, source->fragments, "relay", reading->relay, NULL));
    /* A statement of its own, because the value must be read before the lock's holders. */
    if (reading->read->lists_writers)
        append_filled(sql, sql_fill("SELECT * FROM outboxd.writers({sequence_name});", source->fragments, NULL));
}

static void take_sample(const Reading *reading)
{
    Read *read = reading->read;
    const PGresult *sequence = reading->results->pdata[0];
    read->sample =
        (Sample){result_int(sequence, 0, 0, 0), result_int(sequence, 0, 1, 0), result_int(sequence, 0, 2, 0), NULL};
    if (!read->lists_writers)
        return;
    const PGresult *writers = reading->results->pdata[1];
    read->sample.writers = g_array_new(false, false, sizeof(Writer));
    for (int row = 0; row < PQntuples(writers); row++) {
        Writer writer = {.id = result_int(writers, row, 0, 0),
                         .open_xid = result_int(writers, row, 1, 0),
                         .prepared = result_bool(writers, row, 2)};
        g_array_append_val(read->sample.writers, writer);
    }
}

/* Numbers may have huge gaps, so a read that ran into its ceiling asks where the next row is. */
static bool find_through(Reading *reading, GError **error)
{
    Read *read = reading->read;
    if (reading->cut_short || read->events->len == read->max_rows) {
        read->through = ((Event *)read->events->pdata[read->events->len - 1])->seq;
    } else if (read->ceiling != SEQ_END) {
        g_autofree char *ceiling = bigint(read->ceiling);
        g_autofree char *sql =
            sql_fill("SELECT min({seq})::bigint - 1 FROM {table} e WHERE {seq} > {ceiling} AND {pending};",
                     reading->source->fragments, "ceiling", ceiling, NULL);
        if (!run_step(reading, sql, error))
            return false;
        read->through = result_int(reading->results->pdata[0], 0, 0, SEQ_END);
    }
    return true;
}

static bool read_pending(Reading *reading, GError **error)
{
    Read *read = reading->read;
    g_autoptr(GString) sql = g_string_new(NULL);
    append_pending_read(sql, reading->source, read);
    bool samples = read->must_sample || read->expects_rows;
    if (samples)
        append_sample(sql, reading);
    if (!run_step(reading, sql->str, error))
        return false;
    if ((!samples || reading->abandoned) && read->events->len) {
        samples = true;
        append_sample(g_string_truncate(sql, 0), reading);
        if (!run_step(reading, sql->str, error))
            return false;
    }
    if (samples)
        take_sample(reading);
    return find_through(reading, error);
}

static bool review(Reading *reading, GError **error)
{
    const Source *source = reading->source;
    Read *read = reading->read;
    g_autofree char *in_lanes = source_in_lanes("p.lane", read->lanes);
    g_autofree char *mine = sql_fill("{parked_routed} AND {in_lanes}", source->fragments, "in_lanes", in_lanes, NULL);
    g_autofree char *age = doubt_age(source, "p.seq");
    g_autofree char *in_hand = bigint_array(read->in_hand), *limit = bigint(read->max_rows);
    g_autofree char *sql = sql_fill(sql_review, source->fragments, "mine", mine, "doubt_age_of_p", age, "with_charged",
                                    read->with_charged ? "true" : "false", "in_hand", in_hand, "limit", limit, NULL);
    if (!run_step(reading, sql, error))
        return false;
    const PGresult *row = reading->results->pdata[0];
    read->released = result_int(row, 0, 2, SEQ_END);
    read->any_parked = result_bool(row, 0, 3);
    read->next_due = result_int(row, 0, 4, NEVER);
    g_ptr_array_sort(read->events, events_compare_seq);
    const Params *rows = TEXT_PARAMS(result_text(row, 0, 0), result_text(row, 0, 1), source->outbox->table);
    return read->released == SEQ_END || db_execute(reading->db, sql_release, rows, error);
}

static bool notice_restore(Reading *reading, GError **error)
{
    g_autofree char *sql = sql_fill("SELECT outboxd.notice_restore({outbox}, last_value - (NOT is_called)::integer) "
                                    "FROM {sequence}",
                                    reading->source->fragments, NULL);
    return run_write(reading, sql, error);
}

/* One write for each read, before any of its events is sent. */
static bool record_in_hand(Reading *reading, GError **error)
{
    Read *read = reading->read;
    if (!policy_tracks_doubt(reading->source->policy) || !read->events->len)
        return true;
    for (unsigned i = 0; i < read->events->len; i++)
        g_array_append_val(read->in_hand, ((Event *)read->events->pdata[i])->seq);
    g_autofree char *in_hand = bigint_array(read->in_hand);
    g_autofree char *sql =
        sql_fill(sql_record_in_hand, reading->source->fragments, "relay", reading->relay, "in_hand", in_hand, NULL);
    return run_write(reading, sql, error);
}

bool source_read(Db *db, const Source *source, const char *relay, Read *read, GError **error)
{
    g_auto(Reading) reading = {db, source, read, sql_quote(relay),
                               .results = g_ptr_array_new_with_free_func((GDestroyNotify)PQclear)};
    return (!read->is_first || notice_restore(&reading, error)) &&
           (read->kind == READ_REVIEW ? review(&reading, error) : read_pending(&reading, error)) &&
           record_in_hand(&reading, error);
}
