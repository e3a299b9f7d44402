/* The events that a route has in hand: a queue for each key, and the keys whose turn it is.
 *
 * An event enters at the tail of its key's queue and is sent from the head. It leaves the queue once its fate is
 * known, and stays in hand, so that no read brings it again, until the database has recorded that fate. */
#pragma once

#include "core/event.h"
#include "core/gate.h"

/* Keys that could send take turns by kind, so that no kind starves another. */
typedef enum {
    TURN_UNTRIED,
    TURN_PUT_BACK, /* Tried before, and free to go again. */
    TURN_RETRY,    /* Needs a retry token. */
    TURN_KINDS,
} TurnKind;

struct KeyQueue {
    Event *head, *tail;
    uint32_t length;
    uint32_t sent;       /* So many from the head form the run that is out, */
    uint32_t unanswered; /* and so many of those await their verdict. */
    Departure departure; /* Of that run. */
    uint32_t hash;
    bool must_reread;    /* Once that run has ended, because one of its rows has changed. */
    bool spilled;        /* See Spill in route.h. */
    bool parking;        /* One of its events is being parked, so no other may enter. */
    int64_t parking_seq; /* That event's. */
    GQueue *turn;        /* The line that it stands in, if any. */
    GList link;
    const char *name; /* NULL for the queue of one unordered event. */
};

typedef struct {
    GHashTable *keys;
    GQueue turns[TURN_KINDS];
    Event *lowest, *highest;
    uint32_t count;
    size_t bytes;
    uint32_t retries;  /* Events that came from outboxd.parked. */
    uint32_t epoch;    /* Events of an earlier one are never sent again, */
    uint32_t outdated; /* and so many of them are left. */
} Window;

void window_init(Window *window);
/* Frees every event, sent or not. */
void window_fini(Window *window);

/* Takes the events, which are in order of seq. Those of a parking or spilled key are freed; returns the lowest seq
 * of any that the parked event's release will not bring back, or INT64_MAX. */
int64_t window_add(Window *window, Event **events, size_t count);
/* The queue of the event's key, or NULL. */
KeyQueue *window_find_key(const Window *window, const Event *event);
/* Takes the head off its queue. It stays in hand. */
Event *window_pop(KeyQueue *key);
/* Frees an event that is in no queue. */
void window_release(Window *window, Event *event);
/* Frees all but the first `keep` of a queue. Returns the lowest seq freed, or INT64_MAX. */
int64_t window_truncate(Window *window, KeyQueue *key, uint32_t keep);

/* After any change to a key: lines it up if it can send, or frees it if nothing is left. */
void window_update(Window *window, KeyQueue *key);
/* Takes a key out of its line, from the front or the back. */
KeyQueue *window_take_turn(Window *window, TurnKind kind, bool newest);
/* Puts a key that did not use its turn back at the front. */
void window_return_turn(Window *window, KeyQueue *key);

/* Frees every event that is not out, and outdates the rest. Returns the lowest seq freed, or INT64_MAX. */
int64_t window_outdate(Window *window);
/* Appends the seq of each event in hand above `floor`, descending. */
void window_list(const Window *window, int64_t floor, GArray *seqs);
/* Appends the RowVersion of each event in hand, ascending. */
void window_list_versions(const Window *window, GArray *versions);
