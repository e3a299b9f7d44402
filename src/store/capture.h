/* A table with `capture = logical`. Its inserts are copied from the WAL into outboxd.outbox, the spool, and are
 * delivered from there like any other event. See sql/schema/capture.sql and v2_capture.sql. */
#pragma once

#include "store/mapping.h"
#include "store/pgoutput.h"

/* Read-only once made. */
typedef struct {
    const char *name;
    Mapping *mapping;
    char *slot; /* Needs no escaping. */
    char *publication;
    /* For sql_fill. {name}, {slot}, {publication} and {source} are literals; {publication_name} and {table}, names. */
    GHashTable *fragments;
} Capture;

typedef struct {
    bool is_registered; /* It has a row in outboxd.capture, */
    Lsn position;       /* which has this once capture has begun; else 0. */
    bool has_slot;
    Lsn confirmed;
    int64_t reader;       /* The process that holds the slot, or 0. */
    bool lacks_failover;  /* The server could copy the slot to its standbys, but was not asked to. */
    bool awaits_standbys; /* The server streams only what its standbys have. */
} CaptureState;

/* Every captured table of the configuration, which is borrowed. Needs no outboxd schema. */
GPtrArray *captures_resolve(Db *db, const Config *config, GError **error);
/* Whether the connected role can capture each of them without a gap. */
bool captures_check(Db *db, const GPtrArray *captures, GError **error);
/* Appends what creates their publications, and lets `relays` (may be NULL) read the rows that are already there. */
void captures_append_sql(GString *sql, const GPtrArray *captures, char *const *relays);

/* Fails with ERROR_SCHEMA if capturing would lose events, and with ERROR_DENIED if the role may not replicate. */
bool capture_inspect(Db *db, const Capture *capture, CaptureState *state, GError **error);
/* Likewise for the relay that streams, which also records the table's and the publication's identity. */
bool capture_verify(Db *db, const Capture *capture, CaptureState *state, GError **error);
/* Leaves the reason why the stream cannot go on for `status`, until a relay takes it up again. */
void capture_record_error(Db *db, const Capture *capture, const GError *error);
/* Lifts the role's timeouts from a replication connection, and confines its search path. */
bool capture_prepare_wire(Db *wire, GError **error);
/* Appends lines for people. */
void capture_describe(const Capture *capture, GString *text);
/* One statement, filled from the capture's fragments. */
PGresult *capture_query(Db *db, const Capture *capture, const char *sql, const Params *params, GError **error);
/* The slot that a section names, or would get. */
char *capture_slot_name(const Section *section);
char *capture_publication_name(const Section *section);
