#include "store/pgoutput.h"

#include <endian.h>

/* Reading past the end sets `broken` and yields zeros, so a message needs only one check. */
typedef struct {
    const char *at, *end;
    bool broken;
} Reader;

static const char *take(Reader *reader, size_t size)
{
    if (size > (size_t)(reader->end - reader->at)) {
        reader->broken = true;
        return NULL;
    }
    reader->at += size;
    return reader->at - size;
}

static inline uint64_t take_number(Reader *reader, size_t size)
{
    const char *bytes = take(reader, size);
    uint64_t number = 0;
    if (bytes)
        memcpy((char *)&number + sizeof number - size, bytes, size);
    return be64toh(number);
}

static outboxd_bytes take_name(Reader *reader)
{
    size_t size = strnlen(reader->at, (size_t)(reader->end - reader->at));
    return (outboxd_bytes){take(reader, size + 1), size};
}

static void take_column_count(Reader *reader, PgoutputMessage *message)
{
    message->column_count = take_number(reader, 2);
    reader->broken |= message->column_count > PGOUTPUT_MOST_COLUMNS;
}

static void parse_relation(Reader *reader, PgoutputMessage *message)
{
    message->relation = take_number(reader, 4);
    message->schema = take_name(reader).data;
    message->table = take_name(reader).data;
    take(reader, 1); /* The replica identity. */
    take_column_count(reader, message);
    for (unsigned i = 0; i < message->column_count && !reader->broken; i++) {
        take(reader, 1); /* Flags. */
        message->columns[i] = take_name(reader);
        message->types[i].id = take_number(reader, 4);
        message->types[i].modifier = (int32_t)take_number(reader, 4);
    }
}

static void parse_insert(Reader *reader, PgoutputMessage *message)
{
    message->relation = take_number(reader, 4);
    if (take_number(reader, 1) != 'N')
        reader->broken = true;
    take_column_count(reader, message);
    for (unsigned i = 0; i < message->column_count && !reader->broken; i++) {
        uint64_t form = take_number(reader, 1);
        size_t size = form == 't' ? take_number(reader, 4) : 0;
        message->columns[i] = (outboxd_bytes){form == 't' ? take(reader, size) : NULL, size};
        /* An insert has no "unchanged" values, and to take one for NULL would lose a payload. */
        reader->broken |= form != 't' && form != 'n';
    }
}

static void parse_change(Reader *reader, PgoutputMessage *message)
{
    switch (take_number(reader, 1)) {
    case 'B':
        message->kind = PGOUTPUT_BEGIN;
        message->lsn = take_number(reader, 8);
        message->committed_at = (int64_t)take_number(reader, 8);
        take(reader, 4); /* The transaction's id. */
        break;
    case 'C':
        message->kind = PGOUTPUT_COMMIT;
        take(reader, 9); /* Flags, and where the record starts. */
        message->lsn = take_number(reader, 8);
        take(reader, 8); /* The time again. */
        break;
    case 'R':
        message->kind = PGOUTPUT_RELATION;
        parse_relation(reader, message);
        break;
    case 'Y':
        message->kind = PGOUTPUT_TYPE;
        message->type = take_number(reader, 4);
        message->schema = take_name(reader).data;
        message->base_type = take_name(reader).data;
        break;
    case 'I':
        message->kind = PGOUTPUT_INSERT;
        parse_insert(reader, message);
        break;
    case 'U':
    case 'D':
    case 'T':
    case 'O':
    case 'M':
        message->kind = PGOUTPUT_OTHER;
        reader->at = reader->end;
        break;
    default:
        reader->broken = true;
    }
}

bool pgoutput_parse(const char *bytes, size_t size, PgoutputMessage *message)
{
    Reader reader = {bytes, bytes + size, false};
    message->column_count = 0;
    switch (take_number(&reader, 1)) {
    case 'k':
        message->kind = PGOUTPUT_KEEPALIVE;
        message->lsn = take_number(&reader, 8);
        message->sent_at = (int64_t)take_number(&reader, 8);
        message->wants_reply = take_number(&reader, 1) != 0;
        break;
    case 'w':
        take(&reader, 16); /* Where the change was written, which says nothing of commit order. */
        message->sent_at = (int64_t)take_number(&reader, 8);
        parse_change(&reader, message);
        break;
    default:
        return false;
    }
    return !reader.broken && reader.at == reader.end;
}

void pgoutput_write_status(char out[PGOUTPUT_STATUS_BYTES], Lsn received, Lsn confirmed, bool wants_reply)
{
    /* Written, flushed, applied, and a time that the server only displays. */
    const uint64_t numbers[] = {htobe64(received), htobe64(confirmed), htobe64(confirmed), 0};
    out[0] = 'r';
    memcpy(out + 1, numbers, sizeof numbers);
    out[1 + sizeof numbers] = (char)wants_reply;
}

Lsn lsn_parse(const char *text)
{
    const char *slash = text ? strchr(text, '/') : NULL;
    return slash ? g_ascii_strtoull(text, NULL, 16) << 32 | g_ascii_strtoull(slash + 1, NULL, 16) : 0;
}
