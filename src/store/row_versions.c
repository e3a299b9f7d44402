#include "store/row_versions.h"

#include "store/row_stream.h"
#include "store/sql_text.h"

typedef struct {
    RowVersion version;
    Event *event;
} Entry;

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS
};

static unsigned digit_of(const Entry *entry, int64_t lowest, unsigned shift)
{
    return ((uint64_t)entry->version.seq - (uint64_t)lowest) >> shift & (DIGITS - 1);
}

/* A radix sort. A settlement's numbers lie close together, so it takes two passes where qsort would hold up the drain.
 * Takes `entries`. */
static Entry *sorted_by_seq(Entry *entries, unsigned count)
{
    int64_t lowest = SEQ_END, highest = SEQ_START;
    for (unsigned i = 0; i < count; i++) {
        lowest = MIN(lowest, entries[i].version.seq);
        highest = MAX(highest, entries[i].version.seq);
    }
    Entry *spare = g_new(Entry, count);
    for (unsigned shift = 0; shift < 64 && ((uint64_t)highest - (uint64_t)lowest) >> shift; shift += DIGIT_BITS) {
        unsigned starts[DIGITS + 1] = {0};
        for (unsigned i = 0; i < count; i++)
            starts[digit_of(&entries[i], lowest, shift) + 1]++;
        for (unsigned digit = 0; digit < DIGITS; digit++)
            starts[digit + 1] += starts[digit];
        for (unsigned i = 0; i < count; i++)
            spare[starts[digit_of(&entries[i], lowest, shift)]++] = entries[i];
        Entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    g_free(spare);
    return entries;
}

GArray *row_versions_of(const GPtrArray *events, GPtrArray *ordered)
{
    g_autofree Entry *entries = g_new(Entry, events->len);
    for (unsigned i = 0; i < events->len; i++) {
        events_prefetch(events->pdata, i, events->len);
        entries[i] = (Entry){event_version(events->pdata[i]), events->pdata[i]};
    }
    entries = sorted_by_seq(entries, events->len);
    GArray *versions = g_array_set_size(g_array_new(false, false, sizeof(RowVersion)), events->len);
    for (unsigned i = 0; i < events->len; i++) {
        g_array_index(versions, RowVersion, i) = entries[i].version;
        g_ptr_array_add(ordered, entries[i].event);
    }
    return versions;
}

void row_versions_add_addresses(Params *params, const GArray *versions)
{
    static const uint8_t no_writer[sizeof((RowAddress){0}).xmin];
    ArrayParam ctids = array_param_new(ARRAY_TID), starts = array_param_new(ARRAY_BIGINT);
    ArrayParam writers = array_param_new(ARRAY_XID);
    const RowVersion *all = (const RowVersion *)versions->data;
    bool follows = false;
    for (unsigned i = 0; i < versions->len; i++) {
        const RowAddress *address = &all[i].address;
        array_param_add(&ctids, address->ctid, sizeof address->ctid);
        if (!follows || memcmp(all[i - 1].address.xmin, address->xmin, sizeof address->xmin) != 0) {
            array_param_add_bigint(&starts, all[i].seq);
            array_param_add(&writers, address->xmin, sizeof address->xmin);
        }
        follows = i + 1 < versions->len && (uint64_t)all[i + 1].seq - (uint64_t)all[i].seq <= 1;
        if (!follows && all[i].seq < SEQ_END) {
            array_param_add_bigint(&starts, all[i].seq + 1);
            array_param_add(&writers, no_writer, sizeof no_writer);
        }
    }
    params_add_array(params, &ctids);
    params_add_array(params, &starts);
    params_add_array(params, &writers);
}

/* The index of the first version with at least this number. */
static unsigned find_number(const GArray *versions, int64_t seq)
{
    unsigned low = 0, high = versions->len;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        if (g_array_index(versions, RowVersion, middle).seq < seq)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A table may have a number twice, so a row that differs does not rule out one that is the same. */
static void compare_row(void *versions, Event *row)
{
    for (unsigned i = find_number(versions, row->seq); i < ((GArray *)versions)->len; i++) {
        RowVersion *version = &g_array_index((GArray *)versions, RowVersion, i);
        if (version->seq != row->seq)
            break;
        if (version->state == VERSION_CURRENT)
            continue;
        version->state = version->digests.whole == row->digests.whole ? VERSION_CURRENT : VERSION_CHANGED;
        version->address = row->address;
        version->digests.payload = row->digests.payload;
    }
    event_free(row);
}

/* Reads the rows of the versions that are marked as gone. */
static bool look_for_rows(Db *db, const Source *source, GArray *versions, int64_t *server_started, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(int64_t));
    for (unsigned i = 0; i < versions->len; i++) {
        if (g_array_index(versions, RowVersion, i).state == VERSION_GONE)
            g_array_append_val(numbers, g_array_index(versions, RowVersion, i).seq);
    }
    if (!numbers->len)
        return true;
    g_autofree char *seqs = sql_bigint_array(numbers);
    g_autofree char *sql =
        sql_fill("COPY (SELECT {row} FROM {table} e WHERE {seq} = ANY ((SELECT {seqs})::bigint[]) AND {pending}) "
                 "TO STDOUT (FORMAT binary); "
                 "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint;",
                 source->fragments, "seqs", seqs, NULL);
    g_auto(RowStream) stream = {db, source, compare_row, versions, .max_bytes = SIZE_MAX};
    if (!row_stream_run(&stream, sql, error))
        return false;
    *server_started = result_int(stream.results->pdata[0], 0, 0, 0);
    return true;
}

bool row_versions_reread(Db *db, const Source *source, GArray *versions, int64_t *server_started, GError **error)
{
    for (unsigned i = 0; i < versions->len; i++)
        g_array_index(versions, RowVersion, i).state = VERSION_GONE;
    return look_for_rows(db, source, versions, server_started, error);
}

bool row_versions_check(Db *db, const Source *source, GArray *versions, GError **error)
{
    ArrayParam seqs = array_param_new(ARRAY_BIGINT);
    for (unsigned i = 0; i < versions->len; i++)
        array_param_add_bigint(&seqs, g_array_index(versions, RowVersion, i).seq);
    g_auto(Params) params = {0};
    params_add_array(&params, &seqs);
    row_versions_add_addresses(&params, versions);
    g_autofree char *sql =
        sql_fill("SELECT unnest($1::bigint[]) EXCEPT ALL SELECT {seq} FROM {table} e WHERE {at_addresses}",
                 source->fragments, NULL);
    g_autoptr(PGresult) missing = db_query(db, sql, &params, error);
    if (!missing)
        return outbox_explain_failure(source->outbox, error);
    for (int row = 0; row < PQntuples(missing); row++) {
        int64_t seq = result_int(missing, row, 0, 0);
        for (unsigned i = find_number(versions, seq);
             i < versions->len && g_array_index(versions, RowVersion, i).seq == seq; i++)
            g_array_index(versions, RowVersion, i).state = VERSION_GONE;
    }
    return look_for_rows(db, source, versions, &(int64_t){0}, error);
}
