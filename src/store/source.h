/* The database's side of a route: one outbox's rows for one transport. Read-only, so any thread may use it. */
#pragma once

#include "core/route.h"
#include "store/outbox.h"

typedef struct {
    Outbox *outbox;
    const Policy *policy;
    bool keeps_delivered;
    const char *reply_inbox;
    /* The outbox's, and {transport}: a literal;  {routed}, {parked_routed}, {holder_routed}: whether row e, parked
     * row p, parked row h is this transport's;  {not_parked}: a condition on e;  {looks_up}: true or false. */
    GHashTable *fragments;
} Source;

/* All but `outbox` are borrowed. */
Source *source_new(Outbox *outbox, const Config *config, const TransportConfig *transport, const Policy *policy);
void source_free(Source *source);

/* A condition on row e: a read of these lanes would return it. */
char *source_readable(const Source *source, Lanes lanes, bool any_parked);
/* A condition: `lane`, an expression, is one of `lanes`. */
char *source_in_lanes(const char *lane, Lanes lanes);

/* What one route's reads have learnt of its table. Start it with the outbox's own layout. */
typedef struct {
    int64_t columns;     /* See Layout. */
    bool has_rows_ahead; /* Some pending rows have numbers that the sequence has not yet drawn. */
} TableWatch;

/* Fills in the answer of a read, a review or a recheck, on behalf of `relay`. */
bool source_read(Db *db, const Source *source, const char *relay, Read *read, TableWatch *watch, GError **error);
/* Safe to repeat. After ERROR_TABLE or ERROR_FENCED that is of no use, and its events are left to be sent again. */
bool source_settle(Db *db, const Source *source, const char *relay, Settlement *settlement, GError **error);

/* A slow walk over what the shortcuts miss: rows set back to pending, and parked events deleted or changed by hand. */
typedef struct {
    int64_t at, parked_at; /* Where the last step ended; start both at SEQ_START. */
    int64_t through;       /* Above this, rows are in hand or still to be read. */
    Lanes lanes;
    int64_t stray; /* The answer: the lowest seq to read again, or SEQ_END. */
} Sweep;

bool source_sweep(Db *db, const Source *source, Sweep *sweep, GError **error);
/* Whether anything is left but dead letters and the events that they hold. */
bool source_has_work(Db *db, const Source *source, bool *has_work, GError **error);
