/* Reads the messages of a logical replication stream: pgoutput's protocol version 1, with values as text.
 * No I/O, and safe on any bytes. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>
#include <stdbool.h>

/* A place in the WAL. */
typedef uint64_t Lsn;

#define LSN_FORMAT "%X/%X"
#define LSN_PARTS(lsn) (unsigned)((lsn) >> 32), (unsigned)(lsn)

enum {
    PGOUTPUT_MOST_COLUMNS = 1600,
    PGOUTPUT_STATUS_BYTES = 34
};

typedef enum {
    PGOUTPUT_KEEPALIVE,
    PGOUTPUT_BEGIN,
    PGOUTPUT_COMMIT,
    PGOUTPUT_RELATION,
    PGOUTPUT_TYPE,
    PGOUTPUT_INSERT,
    PGOUTPUT_OTHER, /* Updates, deletes, truncations, origins and messages. */
} PgoutputKind;

typedef struct {
    uint32_t id;
    int32_t modifier;
} PgoutputType;

/* Text points into the bytes that were parsed. Times are PostgreSQL's: microseconds since 2000. */
typedef struct {
    PgoutputKind kind;
    int64_t sent_at;
    /* Keepalive: how far the server has decoded. Begin: where the commit record starts. Commit: where it ends. */
    Lsn lsn;
    bool wants_reply;      /* Keepalive. */
    int64_t committed_at;  /* Begin. */
    uint32_t relation;     /* Relation and insert. */
    const char *schema;    /* Relation and type. It is empty for pg_catalog. */
    const char *table;     /* Relation. */
    uint32_t type;         /* Type: the id of one that a user made, */
    const char *base_type; /* and its name or, for a domain, that of its base type. */
    unsigned column_count;
    /* Relation: the names, which end with a NUL. Insert: the values, which do not; no data is SQL's NULL. */
    outboxd_bytes columns[PGOUTPUT_MOST_COLUMNS];
    PgoutputType types[PGOUTPUT_MOST_COLUMNS]; /* Relation. */
} PgoutputMessage;

/* Takes the content of one CopyData. False if it is malformed. */
bool pgoutput_parse(const char *bytes, size_t size, PgoutputMessage *message);

/* The client's only message. The slot forgets what lies before `confirmed`. */
void pgoutput_write_status(char out[PGOUTPUT_STATUS_BYTES], Lsn received, Lsn confirmed, bool wants_reply);

/* Of text such as "16/B374D848"; 0 for NULL. */
Lsn lsn_parse(const char *text);
