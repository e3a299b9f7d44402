/* Listing, replaying and discarding dead letters, in bounded memory and short transactions. */
#pragma once

#include "store/desk.h"

bool dead_letters_list(const Desk *desk, const Selection *selection, RowSink sink, void *owner, GError **error);

/* Fails unless each of the selection's ids is a dead letter of exactly one outbox. Sets its `until` to the present,
 * so that what follows leaves alone the letters that came after the count. */
bool dead_letters_count(const Desk *desk, Selection *selection, int64_t *count, GError **error);

typedef enum {
    DEAD_LETTER_REPLAY,
    DEAD_LETTER_DISCARD
} DeadLetterAction;

typedef struct {
    DeadLetterAction action;
    const char *remark; /* For the history; may be NULL. */
    int64_t after;      /* Where the last step ended; start at SEQ_START. */
    int64_t done;       /* Summed over the steps. */
    bool finished;
} DeadLetterWalk;

/* One batch of an outbox's letters, oldest first. */
bool dead_letters_step(const Desk *desk, const Outbox *outbox, const Selection *selection, DeadLetterWalk *walk,
                       GError **error);

typedef struct {
    GBytes *payload; /* May be NULL, */
    json_t *headers; /* as may this object. */
    bool new_id;
} Correction;

/* Corrects and replays the selection's one letter, or does neither. Returns the id that it has now. */
char *dead_letter_correct(const Desk *desk, const Selection *selection, const Correction *correction, GError **error);
