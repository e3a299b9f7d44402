/* Where a route's next read starts. A row is pending until it is settled; the cursor is only a shortcut.
 *
 * Numbers are drawn before commit, so rows appear out of order. A transaction that draws one locks the sequence until
 * it ends, so a sample of the sequence's last value and then of that lock's holders bounds what can still appear:
 * a writer's numbers all lie above the last value of the newest sample that did not see it. Below every such bound,
 * numbers are final. So are those of an unbroken run of rows that follows them. The floor is the highest final number
 * up to which everything has been read.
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
    int64_t server_started; /* Changes with a restart or failover, which a pooler would hide. 0: no sample. */
    GArray *writers;        /* Of Writer. NULL: not asked for, so the sample only shows that the numbering goes on. */
} Sample;

typedef struct {
    int64_t floor;
    int64_t final;
    int64_t sleeper_lag; /* How far the sequence must be ahead of a writer for that to be a sleeper. */
    int64_t cheap_lag;   /* Passing over this many rows again costs less than listing the writers. */
    int64_t drawn;       /* The sequence's newest known value. */
    Sample last;         /* With writers. */
} Cursor;

void cursor_init(Cursor *cursor);
void cursor_fini(Cursor *cursor);
/* Forgets everything, for when numbers may be used again. */
void cursor_reset(Cursor *cursor);

/* A row with this number has been seen. It counts where they come in ascending order. */
void cursor_note_row(Cursor *cursor, int64_t seq);
/* A read has covered all up to `through`. Call it before observing the sample that followed that read. */
void cursor_advance(Cursor *cursor, int64_t through);
bool cursor_has_sleepers(const Cursor *cursor);
/* Whether the floor is far enough behind for a list of the writers to be worth its cost. */
bool cursor_lags(const Cursor *cursor);

/* Whether `sample` still counts in the same numbers as the ones before. */
bool cursor_continues(const Cursor *cursor, const Sample *sample);
/* Takes the sample's writers, if it has them. Returns the number above which ended sleepers may have left rows, or
 * SEQ_END. */
int64_t cursor_observe(Cursor *cursor, Sample *sample);
