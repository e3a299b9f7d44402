/* Turns a captured table's inserts into rows of outboxd.outbox, and stores them in batches. It follows the same
 * Mapping as the SQL for polled tables, but in C: parsing each payload again would double PostgreSQL's work. */
#pragma once

#include "store/capture.h"
#include "store/spelling.h"

/* See outboxd.capture. */
typedef struct {
    Lsn lsn;
    int64_t inserts;
} Position;

typedef struct Spool Spool;

/* `capture` is borrowed. */
Spool *spool_new(const Capture *capture);
void spool_free(Spool *spool);

/* Takes a type message, which comes before a relation that has a column of a user's type. */
void spool_describe_type(Spool *spool, const PgoutputMessage *type);
/* Takes the table's columns as they were at this point of the stream. */
void spool_describe(Spool *spool, const PgoutputMessage *relation);
/* Adds an insert, printed under SPELLING_SETTINGS, to the batch. ERROR_SCHEMA if its columns do not fit the mapping. */
bool spool_add(Spool *spool, const PgoutputMessage *insert, int64_t committed_at, GError **error);
/* 0 for an empty batch. */
size_t spool_bytes(const Spool *spool);
/* Commits the batch, which may be empty, with the new position. ERROR_FENCED if the stored one is not `from`.
 * Sets `*flushed`, which may be NULL, to a place in the WAL after that commit. */
bool spool_store(Spool *spool, Db *db, Position from, Position to, Lsn *flushed, GError **error);
