/* An event in hand: read from an outbox and not yet settled. It belongs to the loop, except that `view` and the
 * answer are lent to a plugin's thread while it is sent. */
#pragma once

#include "base/clock.h"

#include <glib.h>
#include <outboxd/plugin.h>

/* Beside the verdicts of plugins: the plugin was closed with the event in its care. */
#define VERDICT_CANCELLED ((outboxd_verdict)(OUTBOXD_RETURNED + 1))

/* What a plugin said beyond the verdict. Confirms seldom have one. */
typedef struct {
    char *summary;
    GBytes *response;
    Micros retry_after;
    bool destination_alive, may_be_outage, login_refused;
} Answer;

/* Where the row lies, in PostgreSQL's binary formats: the quickest way back to it. */
typedef struct {
    uint8_t xmin[4];
    uint8_t ctid[6];
} RowAddress;

/* Hashes of a row as it was read, by which a changed row is told from one that only moved. */
typedef struct {
    uint64_t whole;   /* Of all that is sent. */
    uint64_t payload; /* Of the id and the payload alone. These are stored, and must outlast a new mapping. */
} RowDigests;

typedef enum {
    VERSION_CURRENT, /* The row is pending, with the content that was read. */
    VERSION_CHANGED, /* A row with that number is pending, with other content. */
    VERSION_GONE,
} VersionState;

/* What it takes to find an event's row again. It is a copy, so it may outlive its event. */
typedef struct {
    int64_t seq;
    RowDigests digests;
    RowAddress address;
    uint8_t state; /* A VersionState, as the database answers. */
} RowVersion;

typedef struct Event Event;
typedef struct KeyQueue KeyQueue;
typedef struct Route Route;

struct Event {
    outboxd_event view; /* First, so that a plugin's pointer leads back here. */
    int64_t seq;
    Micros first_failure_at; /* By the database's clock; 0 if it never failed. */
    Micros not_before;
    Micros seen_at; /* When its row was last known to hold it; 0 if that must be asked before it is sent. */
    RowDigests digests;
    const char *defect; /* Static text: why it cannot be sent at all. */
    Answer *answer;
    uint32_t size_bytes;
    uint32_t key_hash;
    RowAddress address;
    uint8_t verdict;    /* 0 until its send has ended. */
    bool parked;        /* It has a row in outboxd.parked. */
    bool failed_before; /* It has counted toward the breaker once. */
    bool needs_token;   /* Sending it is a retry within the budget. */
    bool is_settling;   /* Its fate is known, and lent to the settlement's thread. */
    bool has_changed;   /* Its row did, after the send began, so whatever the row holds now must be read again. */
    bool was_spared;    /* Its last rejection was taken for an outage. */
    bool put_back;      /* An outage has sent it back to its queue. */

    uint32_t epoch; /* The window's own, like the links below. */
    uint32_t slot;  /* The sender's own. */
    Route *route;
    KeyQueue *key;
    Event *next;           /* In its key's queue. */
    Event *lower, *higher; /* Among all events in hand, by seq. */
};

/* Copies all that `view` points to, into one allocation. The input needs no NUL after a key or payload. */
Event *event_new(const outboxd_event *view);
/* The same event with another view. Frees the old one, which `view` may point into. */
Event *event_reshape(Event *event, const outboxd_event *view);
void event_free(Event *event);
/* For sorting an array of pointers to events. */
int events_compare_seq(const void *left, const void *right);

static inline RowVersion event_version(const Event *event)
{
    return (RowVersion){event->seq, event->digests, event->address, VERSION_CURRENT};
}

/* Every stage walks thousands of events that another core touched last, and would spend most of its time waiting for
 * memory. Such a loop has a later event fetched meanwhile. */
static inline void event_prefetch(const Event *event)
{
    enum {
        CACHE_LINE = 64,
        KEY_AND_TOPIC = 2 * CACHE_LINE /* They follow the event. */
    };
    for (size_t offset = 0; offset < sizeof(Event) + KEY_AND_TOPIC; offset += CACHE_LINE)
        __builtin_prefetch((const char *)event + offset);
}

static inline void events_prefetch(void *const *events, size_t index, size_t count)
{
    enum {
        AHEAD = 8
    };
    if (index + AHEAD < count)
        event_prefetch(events[index + AHEAD]);
}

void event_set_answer(Event *event, const outboxd_result *result);
void event_clear_answer(Event *event);

/* The value of the first header of that name, in any letter case, or NULL. */
const char *event_header(const outboxd_event *view, const char *name);
