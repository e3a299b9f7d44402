/* The daemon's side of the inbox table: storing messages, publishing figures, and retention. `inbox` is its section. */
#pragma once

#include "store/db.h"

typedef struct {
    int64_t received, duplicates, refused;
} IntakeCounts;

typedef struct {
    const char *receiver; /* A UUID. NULL for an inbox that has no plugin. */
    bool leaving;
    IntakeCounts added;  /* Since the last report. */
    int64_t lag;         /* Negative if unknown. */
    const char *problem; /* May be NULL. */
} IntakeReport;

/* Commits the messages, and returns how many were new, or -1. No content of theirs can make it fail. */
int64_t intake_store(Db *db, const Section *inbox, const outboxd_message *messages, size_t count, GError **error);
/* As the plugin interface's `recall`. */
bool intake_recall(Db *db, const Section *inbox, const outboxd_bytes *ids, size_t count, outboxd_found *found,
                   void *context, GError **error);
/* Also tells workers the section's retry settings. */
bool intake_report(Db *db, const Section *inbox, const IntakeReport *report, GError **error);
/* One short step of retention. Sets `*more` if another is due at once. */
bool intake_expire(Db *db, const Section *inbox, bool *more, GError **error);
