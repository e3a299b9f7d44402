#include "store/spool.h"

#include "base/template.h"
#include "base/text.h"
#include "store/sql_text.h"
#include "store/wal_columns.h"

#include <endian.h>

/* Only columns with no default but the sequence's are left out: any other would make COPY insert row by row. */
#define COPY_STATEMENT                                                                                                 \
    "COPY outboxd.outbox (id, foreign_id, topic, key, key_is_hex, type, payload, payload_bytes, foreign_headers, "     \
    "created_at, foreign_due_at) FROM STDIN (FORMAT binary); "

enum {
    ROW_FIELDS = 11,
    UUID_BYTES = 16,
    UUID_TEXT_BYTES = 36,
    COPY_CHUNK_BYTES = 64 * 1024,
    KEPT_BUFFER_BYTES = 4 * 1024 * 1024
};

static const char copy_header[19] = "PGCOPY\n\377\r\n";

/* Of a template: literal text, then a field, which the last piece lacks. */
typedef struct {
    char *text;
    const Field *field;
} Piece;

typedef struct {
    char *label; /* "name": and an opening quote. */
    GArray *pieces;
} AddedHeader;

struct Spool {
    const Capture *capture;
    WalColumns *columns;
    const Field *id, *key, *type, *payload, *headers, *due, *next_attempt_at;
    const Field *created_at; /* NULL where an event's time is that of its commit. */
    GArray *topic;
    GArray *added_headers;
    bool has_debezium; /* Some transport does, and there are headers to spell for it. */
    char *last_topic;  /* That of the last row, */
    Dialect dialect;   /* and the dialect of its headers. */
    unsigned column_count;
    GError *misfit; /* Why the stream's rows cannot be read. */
    GString *batch, *value, *text, *json;
};

typedef struct {
    Spool *spool;
    GArray *pieces;
    bool is_topic;
} Compilation;

static PlaceholderResult add_piece(GString *literal, const char *name, void *data)
{
    Compilation *compilation = data;
    const Mapping *mapping = compilation->spool->capture->mapping;
    const ColumnRole *role = compilation->is_topic && mapping->topic_column ? &topic_role : NULL;
    Piece piece = {
        g_strdup(literal->str),
        wal_columns_add(compilation->spool->columns, table_column(mapping->table, name), role, compilation->is_topic)};
    g_array_append_val(compilation->pieces, piece);
    g_string_truncate(literal, 0);
    return PLACEHOLDER_FILLED;
}

static void piece_clear(void *piece)
{
    g_free(((Piece *)piece)->text);
}

static GArray *compile(Spool *spool, const char *template, bool is_topic)
{
    GArray *pieces = g_array_new(false, false, sizeof(Piece));
    g_array_set_clear_func(pieces, piece_clear);
    GString *literal = g_string_new(NULL);
    template_expand(literal, template, add_piece, &(Compilation){spool, pieces, is_topic});
    Piece last = {g_string_free(literal, false), NULL};
    return g_array_append_val(pieces, last);
}

static void added_header_clear(void *data)
{
    AddedHeader *header = data;
    g_free(header->label);
    g_array_unref(header->pieces);
}

static GArray *compile_added_headers(Spool *spool, const GPtrArray *settings)
{
    GArray *headers = g_array_new(false, false, sizeof(AddedHeader));
    g_array_set_clear_func(headers, added_header_clear);
    for (unsigned i = 0; i < settings->len; i++) {
        const outboxd_setting *setting = &((const Setting *)settings->pdata[i])->public;
        if (!g_str_has_prefix(setting->name, HEADER_PREFIX))
            continue;
        const char *name = setting->name + strlen(HEADER_PREFIX);
        GString *label = g_string_new("\"");
        text_append_json(label, name, strlen(name));
        AddedHeader header = {g_string_free(g_string_append(label, "\": \""), false),
                              compile(spool, setting->value, false)};
        g_array_append_val(headers, header);
    }
    return headers;
}

Spool *spool_new(const Capture *capture)
{
    const Mapping *mapping = capture->mapping;
    const Section *section = mapping->table->section;
    WalColumns *columns = wal_columns_new(mapping);
    Spool *spool = g_new(Spool, 1);
    *spool = (Spool){.capture = capture,
                     .columns = columns,
                     .batch = g_string_new(NULL),
                     .value = g_string_new(NULL),
                     .text = g_string_new(NULL),
                     .json = g_string_new(NULL)};
    spool->id = wal_columns_add(columns, mapping->id, &id_role, true);
    spool->key = wal_columns_add(columns, mapping->key, &key_role, true);
    spool->payload = wal_columns_add(columns, mapping->payload, &payload_role, true);
    spool->type = wal_columns_add(columns, mapping->type, &type_role, false);
    spool->headers = wal_columns_add(columns, mapping->headers, &headers_role, false);
    spool->due = wal_columns_add(columns, mapping->due, &due_role, false);
    spool->next_attempt_at = wal_columns_add(columns, mapping->next_attempt_at, &next_attempt_role, false);
    if (mapping->created_at && section_find(section, created_at_role.key))
        spool->created_at = wal_columns_add(columns, mapping->created_at, &created_at_role, false);
    spool->topic = compile(spool, mapping->topic, true);
    spool->added_headers = compile_added_headers(spool, section->settings);
    for (unsigned i = 0; i < mapping->config->transports->len && spool->added_headers->len; i++)
        spool->has_debezium |= transport_is_debezium(mapping->config->transports->pdata[i]);
    return spool;
}

void spool_free(Spool *spool)
{
    wal_columns_free(spool->columns);
    g_array_unref(spool->topic);
    g_array_unref(spool->added_headers);
    g_free(spool->last_topic);
    g_clear_error(&spool->misfit);
    g_string_free(spool->batch, true);
    g_string_free(spool->value, true);
    g_string_free(spool->text, true);
    g_string_free(spool->json, true);
    g_free(spool);
}

void spool_describe_type(Spool *spool, const PgoutputMessage *type)
{
    wal_columns_learn_type(spool->columns, type);
}

void spool_describe(Spool *spool, const PgoutputMessage *relation)
{
    spool->column_count = relation->column_count;
    g_clear_error(&spool->misfit);
    wal_columns_place(spool->columns, relation, &spool->misfit);
}

static outboxd_bytes printed(const Field *field, const PgoutputMessage *insert)
{
    return field->place == ABSENT ? (outboxd_bytes){0} : insert->columns[field->place];
}

/* Valid until the next call. */
static outboxd_bytes value_of(Spool *spool, const Field *field, const PgoutputMessage *insert, Dialect dialect)
{
    return spelling_of(field->type, printed(field, insert), dialect, spool->value);
}

/* No data where one of its columns is NULL. Valid until the next call. */
static outboxd_bytes expand(Spool *spool, const GArray *pieces, const PgoutputMessage *insert, Dialect dialect)
{
    GString *text = g_string_truncate(spool->text, 0);
    for (const Piece *piece = (const Piece *)pieces->data;; piece++) {
        g_string_append(text, piece->text);
        if (!piece->field)
            return (outboxd_bytes){text->str, text->len};
        outboxd_bytes value = value_of(spool, piece->field, insert, dialect);
        if (!value.data)
            return value;
        g_string_append_len(text, value.data, (gssize)value.size);
    }
}

static bool skip_token(outboxd_bytes *json, const char *token)
{
    while (json->size && g_ascii_isspace(*json->data))
        *json = (outboxd_bytes){json->data + 1, json->size - 1};
    size_t size = strlen(token);
    if (json->size < size || (size && memcmp(json->data, token, size) != 0))
        return false;
    *json = (outboxd_bytes){json->size ? json->data + size : NULL, json->size - size};
    return true;
}

/* Headers that are no JSON object stay as they are: the event becomes a dead letter, and the stream goes on. */
static outboxd_bytes merge_headers(Spool *spool, const PgoutputMessage *insert)
{
    outboxd_bytes own = printed(spool->headers, insert), rest = own;
    if (!spool->added_headers->len)
        return own;
    bool is_object = skip_token(&rest, "{");
    bool is_empty = is_object ? skip_token(&rest, "}") : !rest.size || skip_token(&rest, "null");
    if (is_empty ? skip_token(&rest, "") && rest.size : !is_object)
        return own;
    GString *json = g_string_assign(spool->json, "{");
    for (unsigned i = 0; i < spool->added_headers->len; i++) {
        const AddedHeader *header = &g_array_index(spool->added_headers, AddedHeader, i);
        outboxd_bytes value = expand(spool, header->pieces, insert, spool->dialect);
        if (!value.data)
            continue;
        g_string_append(json, json->len > 1 ? ", " : "");
        g_string_append(json, header->label);
        text_append_json(json, value.data, value.size);
        g_string_append_c(json, '"');
    }
    if (is_empty)
        g_string_append_c(json, '}');
    else
        g_string_append_len(g_string_append(json, json->len > 1 ? ", " : ""), rest.data, (gssize)rest.size);
    return (outboxd_bytes){json->str, json->len};
}

/* Lower case only, so that an id reads the same when it is sent. */
static int hex_digit(char c)
{
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static bool decode_hex(const char *text, char *out, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        int high = hex_digit(text[2 * i]), low = hex_digit(text[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        out[i] = (char)(high << 4 | low);
    }
    return true;
}

static bool decode_uuid(outboxd_bytes id, char *out)
{
    const char *text = id.data;
    return id.size == UUID_TEXT_BYTES && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' &&
           decode_hex(text, out, 4) && decode_hex(text + 9, out + 4, 2) && decode_hex(text + 14, out + 6, 2) &&
           decode_hex(text + 19, out + 8, 2) && decode_hex(text + 24, out + 10, 6);
}

/* Returns where the field's `size` bytes go. */
static char *reserve_field(GString *batch, size_t size, bool is_null)
{
    uint32_t length = htobe32(is_null ? UINT32_MAX : (uint32_t)size);
    size_t start = batch->len;
    g_string_set_size(batch, start + sizeof length + size);
    return (char *)memcpy(batch->str + start, &length, sizeof length) + sizeof length;
}

static void put_field(GString *batch, outboxd_bytes value)
{
    char *out = reserve_field(batch, value.size, !value.data);
    if (value.data)
        memcpy(out, value.data, value.size);
}

static outboxd_bytes never_null(outboxd_bytes value)
{
    return value.data ? value : (outboxd_bytes){"", 0};
}

static void put_null(GString *batch)
{
    reserve_field(batch, 0, true);
}

static void put_id(GString *batch, outboxd_bytes id)
{
    static const char nil_uuid[UUID_BYTES];
    char uuid[UUID_BYTES];
    bool is_uuid = decode_uuid(id, uuid);
    put_field(batch, (outboxd_bytes){is_uuid ? uuid : nil_uuid, UUID_BYTES});
    put_field(batch, is_uuid ? (outboxd_bytes){0} : never_null(id));
}

static void put_topic(Spool *spool, const PgoutputMessage *insert)
{
    outboxd_bytes topic = never_null(expand(spool, spool->topic, insert, DIALECT_PLAIN));
    put_field(spool->batch, topic);
    if (spool->has_debezium && g_strcmp0(topic.data, spool->last_topic) != 0) {
        g_free(spool->last_topic);
        spool->last_topic = g_strdup(topic.data);
        spool->dialect = dialect_of_topic(spool->capture->mapping->config, topic.data);
    }
}

/* Fills payload and payload_bytes, by the type that the column had when the row was written. */
static bool put_payload(Spool *spool, const PgoutputMessage *insert)
{
    outboxd_bytes payload = value_of(spool, spool->payload, insert, DIALECT_PLAIN);
    if (!payload.data || spool->payload->type.base != BASE_BYTES) {
        put_field(spool->batch, payload);
        put_null(spool->batch);
        return true;
    }
    if (payload.size < 2 || payload.size % 2 || memcmp(payload.data, "\\x", 2) != 0)
        return false;
    size_t size = payload.size / 2 - 1;
    put_null(spool->batch);
    return decode_hex(payload.data + 2, reserve_field(spool->batch, size, false), size);
}

/* In PostgreSQL's microseconds since 2000, as `otherwise` is. */
static int64_t time_of(const Spool *spool, const Field *field, const PgoutputMessage *insert, int64_t otherwise)
{
    Micros time;
    bool is_known = field && field->place != ABSENT &&
                    column_time_parse(field->type, printed(field, insert), &spool->capture->mapping->zone, &time);
    return is_known ? time - YEAR_2000 : otherwise;
}

static void put_time(GString *batch, int64_t time)
{
    uint64_t bytes = htobe64((uint64_t)time);
    put_field(batch, (outboxd_bytes){(const char *)&bytes, sizeof bytes});
}

static void put_times(Spool *spool, const PgoutputMessage *insert, int64_t committed_at)
{
    put_time(spool->batch, time_of(spool, spool->created_at, insert, committed_at));
    int64_t due = time_of(spool, spool->due, insert, committed_at);
    int64_t retry = time_of(spool, spool->next_attempt_at, insert, committed_at);
    if (MAX(due, retry) > committed_at)
        put_time(spool->batch, MAX(due, retry));
    else
        put_null(spool->batch);
}

bool spool_add(Spool *spool, const PgoutputMessage *insert, int64_t committed_at, GError **error)
{
    if (spool->misfit)
        return fail(error, error_is(spool->misfit, ERROR_USAGE) ? ERROR_SCHEMA : spool->misfit->code, "%s",
                    spool->misfit->message);
    if (insert->column_count != spool->column_count)
        return fail(error, ERROR_FAILED, "PostgreSQL streamed a row that does not fit its description");
    GString *batch = spool->batch;
    size_t start = batch->len;
    g_string_append_len(batch, ((const char[]){0, ROW_FIELDS}), 2);
    put_id(batch, value_of(spool, spool->id, insert, DIALECT_PLAIN));
    put_topic(spool, insert);
    put_field(batch, value_of(spool, spool->key, insert, DIALECT_PLAIN));
    put_field(batch, spool->key->type.base == BASE_BYTES ? (outboxd_bytes){"\1", 1} : (outboxd_bytes){0});
    put_field(batch, value_of(spool, spool->type, insert, DIALECT_PLAIN));
    if (!put_payload(spool, insert)) {
        g_string_truncate(batch, start);
        return fail(error, ERROR_FAILED, "PostgreSQL streamed a bytea that is not in hex");
    }
    put_field(batch, merge_headers(spool, insert));
    put_times(spool, insert, committed_at);
    return true;
}

size_t spool_bytes(const Spool *spool)
{
    return spool->batch->len;
}

static bool send_batch(PGconn *connection, const GString *batch)
{
    bool sent = PQputCopyData(connection, copy_header, sizeof copy_header) == 1;
    for (size_t at = 0; sent && at < batch->len; at += COPY_CHUNK_BYTES)
        sent = PQputCopyData(connection, batch->str + at, (int)MIN(batch->len - at, COPY_CHUNK_BYTES)) == 1;
    return sent && PQputCopyData(connection, "\377\377", 2) == 1 && PQputCopyEnd(connection, NULL) == 1;
}

static char *store_statements(const Spool *spool, const Db *db, Position from, Position to, bool asks_flushed)
{
    GString *sql = g_string_new(db_preamble(db));
    g_string_append_printf(sql,
                           "SELECT outboxd.capture_advance('%s', '" LSN_FORMAT "', %" G_GINT64_FORMAT ", '" LSN_FORMAT
                           "', %" G_GINT64_FORMAT "); ",
                           spool->capture->slot, LSN_PARTS(from.lsn), from.inserts, LSN_PARTS(to.lsn), to.inserts);
    if (spool->batch->len)
        g_string_append(sql, COPY_STATEMENT);
    g_string_append(sql, asks_flushed ? "COMMIT; SELECT pg_current_wal_flush_lsn()" : "COMMIT");
    return g_string_free(sql, false);
}

/* One large event must not keep its memory. */
static void empty(GString **buffer)
{
    if ((*buffer)->allocated_len > KEPT_BUFFER_BYTES) {
        g_string_free(*buffer, true);
        *buffer = g_string_new(NULL);
    }
    g_string_truncate(*buffer, 0);
}

bool spool_store(Spool *spool, Db *db, Position from, Position to, Lsn *flushed, GError **error)
{
    PGconn *connection = db_enter(db, error);
    if (!connection)
        return false;
    g_autofree char *sql = store_statements(spool, db, from, to, flushed != NULL);
    g_autoptr(PGresult) result = PQexec(connection, sql);
    if (PQresultStatus(result) == PGRES_COPY_IN) {
        g_clear_pointer(&result, PQclear);
        bool sent = send_batch(connection, spool->batch);
        for (PGresult *next; sent && (next = PQgetResult(connection));) {
            bool keeps_error = result && PQresultStatus(result) == PGRES_FATAL_ERROR;
            PQclear(keeps_error ? next : result);
            result = keeps_error ? result : next;
        }
    }
    if (!db_leave(db, db_check(db, result, error)))
        return false;
    if (flushed)
        *flushed = lsn_parse(result_text(result, 0, 0));
    empty(&spool->batch);
    return true;
}
