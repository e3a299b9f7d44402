/* What the statements of operators share: where they run, who asks, and which events are meant. */
#pragma once

#include "base/json.h"
#include "store/outbox.h"

/* It owns nothing. */
typedef struct {
    Db *db;
    const Config *config;
    GPtrArray *outboxes;
    char *actor; /* For outboxd.action. */
} Desk;

/* Whatever is set must hold. */
typedef struct {
    GStrv ids;
    char *outbox, *transport; /* Names of sections. */
    char *inbox;              /* Quarantined messages only. */
    char *topic;              /* A glob. */
    char *key, *failure_class;
    char *since, *until; /* Times as PostgreSQL reads them. */
    int64_t older_than_ms, newer_than_ms;
} Selection;

void selection_clear(Selection *selection);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Selection, selection_clear)

/* The SQL expressions that a Selection is about. */
typedef struct {
    const char *id, *topic, *key, *time, *failure_class;
    const char *transport; /* If NULL, it follows from the topic. */
    const char *uuid;      /* If set, it is the id wherever `id` is NULL. */
} SelectionColumns;

extern const SelectionColumns parked_columns;    /* Of outboxd.parked as `p`. */
extern const SelectionColumns delivered_columns; /* Of outboxd.delivered. */

/* A condition, for all but the selection's outbox. */
char *selection_condition(const Selection *selection, const Config *config, const SelectionColumns *columns);
bool selection_has_outbox(const Selection *selection, const Outbox *outbox);

/* Fills in the outbox's fragments, {chosen} unless that is NULL, and
 * {outbox_name}: a literal;  {transport_name}, {parked_transport}: that of row e, and of parked row p;
 * {state}, {holder}: see those files. */
char *desk_fill(const Desk *desk, const Outbox *outbox, const char *sql, const char *chosen);
/* The same, with the selection as a condition on row e for {chosen}. */
char *desk_fill_for_events(const Desk *desk, const Outbox *outbox, const char *sql, const Selection *selection);

/* The JSON in a field of a result; NULL for SQL's. */
json_t *result_json(const PGresult *result, int row, int column);

/* Gets a JSON array of rows, which is never empty. */
typedef void (*RowSink)(void *owner, json_t *rows);
/* Streams a query whose only column is JSON. `settings` are statements to run first, or NULL. */
bool desk_stream(const Desk *desk, const char *settings, const char *sql, RowSink sink, void *owner, GError **error);
