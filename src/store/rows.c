#include "store/rows.h"

#include "base/flat_json.h"

#include <endian.h>
#include <xxhash.h>

typedef enum {
    /* sql/row.sql */
    SEQ,
    CTID,
    XMIN,
    UUID,
    FOREIGN_ID,
    TOPIC,
    KEY,
    KEY_IS_HEX,
    TYPE,
    PAYLOAD,
    PAYLOAD_BYTES,
    HEADERS,
    CREATED_AT,
    /* Where a table or a transport has use for them: */
    ATTEMPTS,
    WAIT,
    DOUBT_AGE,
    DOUBT_DIGESTS,
    /* From outboxd.parked: */
    MAY_HAVE_ARRIVED,
    PARKED_DIGEST,
    FIRST_FAILURE,
    FAILED_BEFORE,
    NEEDS_TOKEN,
    WAS_SPARED,
    COLUMNS,
} Column;

enum {
    STREAM_HEADER_BYTES = 19,
    UUID_BYTES = 16,
    UUID_TEXT_BYTES = 37
};
#define POSTGRES_EPOCH (946684800 * SECOND)

/* 0 where any size will do. */
static const uint8_t fixed_sizes[COLUMNS] = {
    [PARKED_DIGEST] = 8, [SEQ] = 8,        [CTID] = 6,          [XMIN] = 4,        [UUID] = UUID_BYTES,
    [CREATED_AT] = 8,    [ATTEMPTS] = 4,   [WAIT] = 8,          [DOUBT_AGE] = 8,   [MAY_HAVE_ARRIVED] = 1,
    [FIRST_FAILURE] = 8, [KEY_IS_HEX] = 1, [FAILED_BEFORE] = 1, [NEEDS_TOKEN] = 1, [WAS_SPARED] = 1};

void row_decoder_init(RowDecoder *decoder, const Policy *policy, Micros now)
{
    *decoder = (RowDecoder){.policy = policy,
                            .now = now,
                            .text = g_string_new(NULL),
                            .header_types = g_string_new(NULL),
                            .headers = g_array_new(false, false, sizeof(outboxd_header))};
}

void row_decoder_fini(RowDecoder *decoder)
{
    g_string_free(decoder->text, true);
    g_string_free(decoder->header_types, true);
    g_array_unref(decoder->headers);
}

static uint32_t read_32(const char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

static int64_t read_64(outboxd_bytes field)
{
    return field.data ? (int64_t)((uint64_t)read_32(field.data) << 32 | read_32(field.data + 4)) : 0;
}

static bool read_flag(outboxd_bytes field)
{
    return field.data && *field.data;
}

/* Ends each field with a NUL, in the place of the next one's length. */
static bool split_fields(char *at, const char *end, outboxd_bytes *fields, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (end - at < 4)
            return false;
        uint32_t size = read_32(at);
        *at = '\0';
        at += 4;
        if (size == UINT32_MAX)
            continue;
        if (size > (size_t)(end - at) || (fixed_sizes[i] && size != fixed_sizes[i]))
            return false;
        fields[i] = (outboxd_bytes){at, size};
        at += size;
    }
    return at == end && fields[SEQ].data && fields[CTID].data && fields[XMIN].data;
}

static void format_uuid(const char *bytes, char *text)
{
    static const char digits[] = "0123456789abcdef";
    for (int i = 0; i < UUID_BYTES; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *text++ = '-';
        *text++ = digits[(uint8_t)bytes[i] >> 4];
        *text++ = digits[(uint8_t)bytes[i] & 15];
    }
    *text = '\0';
}

static bool read_headers(RowDecoder *decoder, outboxd_bytes json, outboxd_event *view)
{
    if (!json.size)
        return true;
    GString *types = g_string_truncate(decoder->header_types, 0);
    int count = flat_json_pairs(json.data, json.size, g_string_truncate(decoder->text, 0), types);
    g_array_set_size(decoder->headers, MAX(count, 0));
    outboxd_header *headers = (outboxd_header *)decoder->headers->data;
    const char *text = decoder->text->str;
    for (int i = 0; i < count; i++) {
        headers[i].name = text;
        headers[i].value = text += strlen(text) + 1;
        text += strlen(text) + 1;
        if (types->str[i] != OUTBOXD_HEADER_TEXT)
            view->header_types = (const uint8_t *)types->str;
    }
    view->headers = headers;
    view->header_count = decoder->headers->len;
    return count >= 0;
}

/* A key from a bytea column comes as \x and hex digits. If its bytes are text, it is that text. Returns them, to free.
 */
static char *decode_key(outboxd_event *view)
{
    if (view->key.size < 2)
        return NULL;
    size_t size = view->key.size / 2 - 1;
    char *bytes = g_malloc(size + 1);
    const char *digits = view->key.data + 2;
    for (size_t i = 0; i < size; i++, digits += 2)
        bytes[i] = (char)((g_ascii_xdigit_value(digits[0]) & 15) << 4 | (g_ascii_xdigit_value(digits[1]) & 15));
    view->key_is_hex = !g_utf8_validate_len(bytes, size, NULL);
    if (!view->key_is_hex)
        view->key = (outboxd_bytes){bytes, size};
    return bytes;
}

static Micros sane_time(int64_t value)
{
    const int64_t limit = INT64_MAX / 4; /* PostgreSQL has infinite timestamps. */
    return CLAMP(value, -limit, limit);
}

/* Goes on from `hash`. NULL differs from no bytes. Results are stored, so this must never change. */
static uint64_t hash_field(uint64_t hash, outboxd_bytes field)
{
    return field.data ? XXH3_64bits_withSeed(field.data, field.size, hash) : hash + 1;
}

static RowDigests digest(const outboxd_event *view, const outboxd_bytes *fields)
{
    static const Column others[] = {TOPIC, KEY, TYPE, HEADERS};
    uint64_t payload = hash_field(hash_field(0, view->payload), (outboxd_bytes){view->id, strlen(view->id)});
    uint64_t whole = payload;
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        whole = hash_field(whole, fields[others[i]]);
    return (RowDigests){whole, payload};
}

/* What may have arrived is what was sent then. Another payload under the same number has not. */
static bool is_about(const Event *event, outboxd_bytes digests)
{
    uint64_t own = htobe64(event->digests.payload);
    return !digests.data || memmem(digests.data, digests.size, &own, sizeof own);
}

static void read_history(const RowDecoder *decoder, const outboxd_bytes *fields, Event *event)
{
    event->view.attempts = fields[ATTEMPTS].data ? MAX((int32_t)read_32(fields[ATTEMPTS].data), 0) : 0;
    bool is_doubted = fields[DOUBT_AGE].data && is_about(event, fields[DOUBT_DIGESTS]);
    event->view.may_have_arrived =
        is_doubted || (read_flag(fields[MAY_HAVE_ARRIVED]) && is_about(event, fields[PARKED_DIGEST]));
    Micros wait = sane_time(read_64(fields[WAIT]));
    /* The earlier relay's request may still be running. */
    if (is_doubted)
        wait = MAX(wait, decoder->policy->timeout - sane_time(read_64(fields[DOUBT_AGE])));
    event->not_before = wait > 0 ? decoder->now + wait : 0;
    event->parked = fields[NEEDS_TOKEN].data != NULL;
    event->first_failure_at = read_64(fields[FIRST_FAILURE]);
    event->failed_before = read_flag(fields[FAILED_BEFORE]);
    event->needs_token = read_flag(fields[NEEDS_TOKEN]);
    event->was_spared = read_flag(fields[WAS_SPARED]);
}

static Event *build_event(RowDecoder *decoder, const outboxd_bytes *fields, unsigned count)
{
    char uuid[UUID_TEXT_BYTES] = "";
    if (fields[UUID].data)
        format_uuid(fields[UUID].data, uuid);
    outboxd_event view = {
        .id = fields[FOREIGN_ID].data ? fields[FOREIGN_ID].data : uuid,
        .topic = fields[TOPIC].data ? fields[TOPIC].data : "",
        .type = fields[TYPE].data,
        .key = fields[KEY],
        .payload = fields[fields[PAYLOAD_BYTES].data ? PAYLOAD_BYTES : PAYLOAD],
        .payload_is_binary = fields[PAYLOAD_BYTES].data != NULL,
        .created_at_us =
            fields[CREATED_AT].data ? sane_time(read_64(fields[CREATED_AT])) + POSTGRES_EPOCH : decoder->now,
    };
    char *key_bytes = read_flag(fields[KEY_IS_HEX]) ? decode_key(&view) : NULL;
    bool has_valid_headers = read_headers(decoder, fields[HEADERS], &view);
    Event *event = event_new(&view);
    event->seq = read_64(fields[SEQ]);
    event->digests = digest(&view, fields);
    g_free(key_bytes);
    memcpy(event->address.ctid, fields[CTID].data, sizeof event->address.ctid);
    memcpy(event->address.xmin, fields[XMIN].data, sizeof event->address.xmin);
    if (!has_valid_headers)
        event->defect = "its headers are not a JSON object; correct the row, then replay it";
    else if (!*view.id)
        event->defect = "it has no id; correct the row";
    if (count > ATTEMPTS)
        read_history(decoder, fields, event);
    return event;
}

bool row_decode(RowDecoder *decoder, char *message, size_t size, Event **event)
{
    *event = NULL;
    size_t skip = decoder->started ? 0 : STREAM_HEADER_BYTES;
    decoder->started = true;
    if (size < skip + 2)
        return false;
    unsigned count = (uint8_t)message[skip] << 8 | (uint8_t)message[skip + 1];
    if (count == UINT16_MAX)
        return true;
    outboxd_bytes fields[COLUMNS] = {0};
    if (count > COLUMNS || !split_fields(message + skip + 2, message + size, fields, count))
        return false;
    *event = build_event(decoder, fields, count);
    return true;
}
