/* Where a route's next read starts. A row is pending until it is settled; the cursor is only a shortcut.
 *
 * Numbers are drawn before commit, so rows appear out of order. A transaction that draws one locks the sequence until
 * it ends, so a sample of the sequence's last value and then of that lock's holders bounds what can still appear:
 * a writer's numbers all lie above the last value of the newest sample that did not see it. Below every such bound,
 * numbers are final. The floor is the highest final number up to which everything has been read.
 *
 * A writer that stays open would pin the floor and make each read longer than the last. It is passed over as a
 * "sleeper", on the condition that every read is followed by a sample. If that shows the sleeper ended, the read
 * may have seen rows that must follow the sleeper's, so it is thrown away and the floor goes back. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define SEQ_START INT64_MIN
#define SEQ_END INT64_MAX

typedef struct {
    uint64_t id;       /* Of its transaction, which may have no xid yet. */
    uint32_t open_xid; /* 0 if it has none, or if its commit may already be visible. */
    bool prepared;     /* It may have been sampled before, under another id. */
    bool sleeper;      /* The cursor's own, like `above`. */
    int64_t above;
} Writer;

typedef struct {
    int64_t last_value;
    int64_t sequence_file;  /* Changes when the sequence is restarted. */
    int64_t server_started; /* Changes with a restart or failover, which a pooler would hide. */
    GArray *writers;        /* Of Writer. NULL: no sample was taken. */
} Sample;

typedef struct {
    int64_t floor;
    int64_t final;
    int64_t sleeper_lag; /* How far the sequence must be ahead of a writer for that to be a sleeper. */
    Sample last;
} Cursor;

void cursor_init(Cursor *cursor);
void cursor_fini(Cursor *cursor);
/* Forgets everything, for when numbers may be used again. */
void cursor_reset(Cursor *cursor);

/* A read has covered all up to `through`. Call it before observing the sample that followed that read. */
void cursor_advance(Cursor *cursor, int64_t through);
bool cursor_has_sleepers(const Cursor *cursor);

/* Whether `sample` still counts in the same numbers as the ones before. */
bool cursor_continues(const Cursor *cursor, const Sample *sample);
/* Takes the sample's writers. Returns the number above which ended sleepers may have left rows, or SEQ_END. */
int64_t cursor_observe(Cursor *cursor, Sample *sample);
