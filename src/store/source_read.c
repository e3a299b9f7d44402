/* Reads, reviews and rechecks. */
#include "store/continuity.h"
#include "store/row_stream.h"
#include "store/row_versions.h"
#include "store/sql_text.h"

typedef struct {
    RowStream stream;
    Read *read;
    TableWatch *watch;
    const char *relay;
} Reading;

static char *doubt_columns(const Source *source, const char *seq)
{
    return policy_tracks_doubt(source->policy) ? sql_fill(sql_doubt, source->fragments, "seq", seq, NULL)
                                               : g_strdup("NULL::bigint, NULL::bytea");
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
    g_autofree char *doubt = doubt_columns(source, outbox_fragment(source->outbox, "seq"));
    return sql_fill("{row}, {attempts}, CASE WHEN {next_attempt_at} > now() THEN {wait} END, {doubt}",
                    source->fragments, "doubt", doubt, NULL);
}

static void append_pending_read(GString *sql, const Source *source, const Read *read)
{
    g_autoptr(GString) readable = g_string_new(NULL);
    append_filled(readable, source_readable(source, read->lanes, read->any_parked));
    if (read->spilled->len) {
        g_autofree char *spilled = sql_bigint_array(read->spilled);
        append_filled(readable,
                      sql_fill(" AND NOT coalesce({key} COLLATE \"C\" = ANY (ARRAY(SELECT {key} FROM {table} e "
                               "WHERE {seq} = ANY ({spilled}) AND {pending})), false)",
                               source->fragments, "spilled", spilled, NULL));
    }
    g_autofree char *row = pending_columns(source);
    g_autofree char *floor = sql_bigint(read->floor), *ceiling = sql_bigint(read->ceiling),
                    *limit = sql_bigint(read->max_rows);
    g_autofree char *in_hand = sql_bigint_array(read->in_hand);
    append_filled(sql, sql_fill(sql_read, source->fragments, "row", row, "floor", floor, "ceiling", ceiling, "readable",
                                readable->str, "in_hand", in_hand, "limit", limit, NULL));
}

static void append_sample(GString *sql, const Reading *reading)
{
    const Source *source = reading->stream.source;
    g_autofree char *relay = sql_quote(reading->relay);
    append_filled(sql, sql_fill(sql_sample, source->fragments, "relay", relay, NULL));
    /* A statement of its own, because the value must be read before the lock's holders. */
    if (reading->read->lists_writers)
        append_filled(sql, sql_fill("SELECT * FROM outboxd.writers({sequence_name});", source->fragments, NULL));
    append_filled(sql, continuity_layout_sql(source->outbox));
}

/* It follows the read, so a migration that came before the rows did cannot go unnoticed. */
static bool take_layout(const Reading *reading, GError **error)
{
    const Outbox *outbox = reading->stream.source->outbox;
    const GPtrArray *results = reading->stream.results;
    return !outbox->section ||
           continuity_check_layout(outbox, results->pdata[results->len - 1], &reading->watch->columns, error);
}

static void take_sample(const Reading *reading)
{
    Read *read = reading->read;
    const PGresult *sequence = reading->stream.results->pdata[0];
    read->sample =
        (Sample){result_int(sequence, 0, 0, 0), result_int(sequence, 0, 1, 0), result_int(sequence, 0, 2, 0), NULL};
    if (!read->lists_writers)
        return;
    const PGresult *writers = reading->stream.results->pdata[1];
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
    if (reading->stream.cut_short || read->events->len == read->max_rows) {
        read->through = ((Event *)read->events->pdata[read->events->len - 1])->seq;
    } else if (read->ceiling != SEQ_END) {
        g_autofree char *ceiling = sql_bigint(read->ceiling);
        g_autofree char *sql =
            sql_fill("SELECT min({seq})::bigint - 1 FROM {table} e WHERE {seq} > {ceiling} AND {pending};",
                     reading->stream.source->fragments, "ceiling", ceiling, NULL);
        if (!row_stream_run(&reading->stream, sql, error))
            return false;
        read->through = result_int(reading->stream.results->pdata[0], 0, 0, SEQ_END);
    }
    return true;
}

static bool read_pending(Reading *reading, GError **error)
{
    Read *read = reading->read;
    g_autoptr(GString) sql = g_string_new(NULL);
    append_pending_read(sql, reading->stream.source, read);
    bool samples = read->must_sample || read->expects_rows;
    if (samples)
        append_sample(sql, reading);
    if (!row_stream_run(&reading->stream, sql->str, error))
        return false;
    if ((!samples || reading->stream.abandoned) && read->events->len) {
        samples = true;
        append_sample(g_string_truncate(sql, 0), reading);
        if (!row_stream_run(&reading->stream, sql->str, error))
            return false;
    }
    if (samples)
        take_sample(reading);
    return (!samples || take_layout(reading, error)) && find_through(reading, error);
}

static bool review(Reading *reading, GError **error)
{
    const Source *source = reading->stream.source;
    Read *read = reading->read;
    g_autofree char *in_lanes = source_in_lanes("p.lane", read->lanes);
    g_autofree char *mine = sql_fill("{parked_routed} AND {in_lanes}", source->fragments, "in_lanes", in_lanes, NULL);
    g_autofree char *doubt = doubt_columns(source, "p.seq");
    g_autofree char *in_hand = sql_bigint_array(read->in_hand), *limit = sql_bigint(read->max_rows);
    g_autofree char *sql = sql_fill(sql_review, source->fragments, "mine", mine, "doubt_of_p", doubt, "with_charged",
                                    read->with_charged ? "true" : "false", "in_hand", in_hand, "limit", limit, NULL);
    if (!row_stream_run(&reading->stream, sql, error) ||
        (read->events->len && !continuity_check_unchanged(reading->stream.db, source->outbox, error)))
        return false;
    const PGresult *row = reading->stream.results->pdata[0];
    read->released = result_int(row, 0, 2, SEQ_END);
    read->any_parked = result_bool(row, 0, 3);
    read->next_due = result_int(row, 0, 4, NEVER);
    g_ptr_array_sort(read->events, events_compare_seq);
    const Params *rows = TEXT_PARAMS(result_text(row, 0, 0), result_text(row, 0, 1), source->outbox->table);
    return read->released == SEQ_END || db_execute(reading->stream.db, sql_release, rows, error);
}

static void add_version(ArrayParam *seqs, ArrayParam *digests, RowVersion version)
{
    array_param_add_bigint(seqs, version.seq);
    array_param_add_bigint(digests, (int64_t)version.digests.payload);
}

/* One write for each read, before any of its events is sent. */
static bool record_in_hand(const Reading *reading, GError **error)
{
    const Source *source = reading->stream.source;
    const Read *read = reading->read;
    if (!policy_tracks_doubt(source->policy) || !read->events->len)
        return true;
    ArrayParam seqs = array_param_new(ARRAY_BIGINT), digests = array_param_new(ARRAY_BIGINT);
    for (unsigned i = 0; i < read->events->len; i++)
        add_version(&seqs, &digests, event_version(read->events->pdata[i]));
    for (unsigned i = 0; i < read->versions->len; i++)
        add_version(&seqs, &digests, g_array_index(read->versions, RowVersion, i));
    g_auto(Params) params = {0};
    params_add_text(&params, reading->relay);
    params_add_array(&params, &seqs);
    params_add_array(&params, &digests);
    g_autofree char *sql = sql_fill(sql_record_in_hand, source->fragments, NULL);
    return db_execute(reading->stream.db, sql, &params, error);
}

static void add_event(void *events, Event *event)
{
    g_ptr_array_add(events, event);
}

bool source_read(Db *db, const Source *source, const char *relay, Read *read, TableWatch *watch, GError **error)
{
    if (read->kind == READ_RECHECK)
        return row_versions_check(db, source, read->versions, error);
    const Outbox *outbox = source->outbox;
    Reading reading = {{db, source, add_event, read->events, .max_bytes = read->max_bytes}, read, watch, relay};
    bool succeeded = (!read->is_first || continuity_check_start(db, outbox, error)) &&
                     (read->kind == READ_REVIEW ? review(&reading, error) : read_pending(&reading, error));
    row_stream_clear(&reading.stream);
    /* After the read, so that it covers the rows that came. */
    if (succeeded && read->kind == READ_PENDING && (read->is_first || (watch->has_rows_ahead && read->events->len)))
        succeeded = continuity_check_numbers(db, outbox, read->is_first, &watch->has_rows_ahead, error);
    return succeeded && record_in_hand(&reading, error);
}
