#include "store/spool.h"

#include "base/template.h"
#include "base/text.h"
#include "store/sql_text.h"

#include <endian.h>

/* Only columns with no default but the sequence's are left out: any other would make COPY insert row by row. */
#define COPY_STATEMENT                                                                                                 \
    "COPY outboxd.outbox (id, foreign_id, topic, key, type, %s, foreign_headers, created_at) "                         \
    "FROM STDIN (FORMAT binary); "
#define HEADER_PREFIX "header."

enum {
    ROW_FIELDS = 8,
    UUID_BYTES = 16,
    UUID_TEXT_BYTES = 36,
    COPY_CHUNK_BYTES = 64 * 1024,
    KEPT_BUFFER_BYTES = 4 * 1024 * 1024,
    ABSENT = -1
};

static const char copy_header[19] = "PGCOPY\n\377\r\n";

/* A column of the mapping, and its place in the stream's rows. */
typedef struct {
    const TableColumn *column;
    bool is_essential, is_padded;
    int place;
} Field;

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
    GPtrArray *fields;
    const Field *id, *key, *type, *payload, *headers;
    GArray *topic;
    GArray *added_headers;
    unsigned column_count;
    const TableColumn *missing; /* An essential one that the stream's rows lack. */
    GString *batch, *text, *json;
};

static const Field *add_field(Spool *spool, const TableColumn *column, bool is_essential)
{
    Field *field = g_new(Field, 1);
    *field = (Field){column, is_essential && column, column && g_str_has_prefix(column->type, "character("), ABSENT};
    g_ptr_array_add(spool->fields, field);
    return field;
}

typedef struct {
    Spool *spool;
    GArray *pieces;
    bool is_essential;
} Compilation;

static PlaceholderResult add_piece(GString *literal, const char *name, void *data)
{
    Compilation *compilation = data;
    const TableColumn *column = table_column(compilation->spool->capture->mapping->table, name);
    Piece piece = {g_strdup(literal->str), add_field(compilation->spool, column, compilation->is_essential)};
    g_array_append_val(compilation->pieces, piece);
    g_string_truncate(literal, 0);
    return PLACEHOLDER_FILLED;
}

static void piece_clear(void *piece)
{
    g_free(((Piece *)piece)->text);
}

static GArray *compile(Spool *spool, const char *template, bool is_essential)
{
    GArray *pieces = g_array_new(false, false, sizeof(Piece));
    g_array_set_clear_func(pieces, piece_clear);
    GString *literal = g_string_new(NULL);
    template_expand(literal, template, add_piece, &(Compilation){spool, pieces, is_essential});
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
    Spool *spool = g_new(Spool, 1);
    *spool = (Spool){.capture = capture,
                     .fields = g_ptr_array_new_with_free_func(g_free),
                     .batch = g_string_new(NULL),
                     .text = g_string_new(NULL),
                     .json = g_string_new(NULL)};
    spool->id = add_field(spool, mapping->id, true);
    spool->key = add_field(spool, mapping->key, true);
    spool->payload = add_field(spool, mapping->payload, true);
    spool->type = add_field(spool, mapping->type, false);
    spool->headers = add_field(spool, mapping->headers, false);
    spool->topic = compile(spool, mapping->topic, true);
    spool->added_headers = compile_added_headers(spool, mapping->table->section->settings);
    return spool;
}

void spool_free(Spool *spool)
{
    g_ptr_array_unref(spool->fields);
    g_array_unref(spool->topic);
    g_array_unref(spool->added_headers);
    g_string_free(spool->batch, true);
    g_string_free(spool->text, true);
    g_string_free(spool->json, true);
    g_free(spool);
}

/* By name; or, as the WAL may be older or newer than the mapping, the one column whose name alone differs. */
static int find_place(const Table *table, const TableColumn *column, const PgoutputMessage *relation)
{
    for (unsigned i = 0; i < relation->column_count; i++) {
        if (g_str_equal(relation->columns[i].data, column->name))
            return (int)i;
    }
    int place = ABSENT;
    for (unsigned i = 0; relation->column_count == table->columns->len && i < relation->column_count; i++) {
        const TableColumn *expected = table->columns->pdata[i];
        if (expected == column)
            place = (int)i;
        else if (!g_str_equal(relation->columns[i].data, expected->name))
            return ABSENT;
    }
    return place;
}

void spool_describe(Spool *spool, const PgoutputMessage *relation)
{
    spool->column_count = relation->column_count;
    spool->missing = NULL;
    for (unsigned i = 0; i < spool->fields->len; i++) {
        Field *field = spool->fields->pdata[i];
        field->place = field->column ? find_place(spool->capture->mapping->table, field->column, relation) : ABSENT;
        if (field->place == ABSENT && field->is_essential)
            spool->missing = field->column;
    }
}

static outboxd_bytes value_of(const Field *field, const PgoutputMessage *insert)
{
    outboxd_bytes value = field->place == ABSENT ? (outboxd_bytes){0} : insert->columns[field->place];
    while (field->is_padded && value.size && value.data[value.size - 1] == ' ') /* As a cast to text does. */
        value.size--;
    return value;
}

/* No data where one of its columns is NULL. Valid until the next call. */
static outboxd_bytes expand(Spool *spool, const GArray *pieces, const PgoutputMessage *insert)
{
    GString *text = g_string_truncate(spool->text, 0);
    for (const Piece *piece = (const Piece *)pieces->data;; piece++) {
        g_string_append(text, piece->text);
        if (!piece->field)
            return (outboxd_bytes){text->str, text->len};
        outboxd_bytes value = value_of(piece->field, insert);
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
    outboxd_bytes own = value_of(spool->headers, insert), rest = own;
    if (!spool->added_headers->len)
        return own;
    bool is_object = skip_token(&rest, "{");
    bool is_empty = is_object ? skip_token(&rest, "}") : !rest.size || skip_token(&rest, "null");
    if (is_empty ? skip_token(&rest, "") && rest.size : !is_object)
        return own;
    GString *json = g_string_assign(spool->json, "{");
    for (unsigned i = 0; i < spool->added_headers->len; i++) {
        const AddedHeader *header = &g_array_index(spool->added_headers, AddedHeader, i);
        outboxd_bytes value = expand(spool, header->pieces, insert);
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

static bool put_payload(Spool *spool, outboxd_bytes payload)
{
    if (!payload.data || !spool->capture->mapping->sql.payload_bytes) {
        put_field(spool->batch, payload);
        return true;
    }
    if (payload.size < 2 || payload.size % 2 || memcmp(payload.data, "\\x", 2) != 0)
        return false;
    size_t size = payload.size / 2 - 1;
    return decode_hex(payload.data + 2, reserve_field(spool->batch, size, false), size);
}

bool spool_add(Spool *spool, const PgoutputMessage *insert, int64_t committed_at, GError **error)
{
    if (spool->missing)
        return fail(error, ERROR_SCHEMA,
                    "[outbox %s]: the next rows of %s in the WAL have no column %s; name the columns that they do "
                    "have in this section, and see that the publication leaves none out",
                    spool->capture->name, spool->capture->mapping->table->name, spool->missing->name);
    if (insert->column_count != spool->column_count)
        return fail(error, ERROR_FAILED, "PostgreSQL streamed a row that does not fit its description");
    GString *batch = spool->batch;
    size_t start = batch->len;
    g_string_append_len(batch, ((const char[]){0, ROW_FIELDS}), 2);

    static const char nil_uuid[UUID_BYTES];
    char uuid[UUID_BYTES];
    outboxd_bytes id = value_of(spool->id, insert);
    bool is_uuid = decode_uuid(id, uuid);
    put_field(batch, (outboxd_bytes){is_uuid ? uuid : nil_uuid, UUID_BYTES});
    put_field(batch, is_uuid ? (outboxd_bytes){0} : never_null(id));
    put_field(batch, never_null(expand(spool, spool->topic, insert)));
    put_field(batch, value_of(spool->key, insert));
    put_field(batch, value_of(spool->type, insert));
    if (!put_payload(spool, value_of(spool->payload, insert))) {
        g_string_truncate(batch, start);
        return fail(error, ERROR_SCHEMA,
                    "[outbox %s]: the column %s is not a bytea in the next rows of the WAL; if its type was changed, "
                    "start the relay again",
                    spool->capture->name, spool->payload->column->name);
    }
    put_field(batch, merge_headers(spool, insert));
    uint64_t time = htobe64((uint64_t)committed_at);
    put_field(batch, (outboxd_bytes){(const char *)&time, sizeof time});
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
        g_string_append_printf(sql, COPY_STATEMENT,
                               spool->capture->mapping->sql.payload_bytes ? "payload_bytes" : "payload");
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
