/* One outbox's events on their way to one transport. It decides what to read, send and settle, and when; its driver
 * does the I/O and tells it the time.
 *
 *     read --> window --> send --> verdict --> settle: delete the event, or park it
 *
 * A parked event leaves memory with all of its key, and reads leave the key out. A review brings the event back when
 * it is due. Once it is gone, the next review releases the key and rewinds the floor in one step, so the key's older
 * events are always read before its newer ones. Whatever else must be read again (after a reconnect, in a new lane)
 * is a rewind too, and a rewind voids the read that is out.
 *
 * The application may change or delete a row at any time. So a recheck asks for the rows in hand again before an event
 * that has waited is sent, and a settlement leaves a changed row alone. Either way the row is read again.
 *
 * At most one read, review or recheck, and one settlement, are out at a time. */
#pragma once

#include "core/cursor.h"
#include "core/failure.h"
#include "core/lanes.h"
#include "core/window.h"

typedef enum {
    READ_PENDING,
    READ_REVIEW,
    READ_RECHECK
} ReadKind;

/* A request, and below it the answer. */
typedef struct {
    ReadKind kind;
    bool is_first; /* Since the route started over: the database may have been restored meanwhile. */
    Lanes lanes;
    uint32_t max_rows;
    size_t max_bytes; /* The row that passes this is the last. */
    GArray *in_hand;  /* Of int64_t, descending: rows to leave out. */
    /* Of RowVersion, ascending: the events in hand, for the record of doubt, or for a recheck, which answers in them.
     */
    GArray *versions;
    Micros asked_at;
    int64_t ended_through; /* The writers of all numbers up to this had ended by then. */
    /* Pending rows: */
    int64_t floor, ceiling;
    bool any_parked;    /* If false, there are no parked keys to leave out. A review's answer sets it. */
    GArray *spilled;    /* Of int64_t: rows whose keys to leave out. */
    bool must_sample;   /* Otherwise a sample follows only if rows came. */
    bool lists_writers; /* In that sample. */
    bool expects_rows;
    /* A review: */
    bool with_charged; /* Also the retries that need a token. */

    GPtrArray *events; /* In order of seq. */
    int64_t through;   /* Every row up to here was seen; SEQ_END if there are no more. */
    Sample sample;
    int64_t released; /* The lowest seq of the keys released, or SEQ_END. */
    Micros next_due;  /* From now, for the next parked event; NEVER if there is none. */
} Read;

typedef struct {
    Event *event;
    Fate fate;
    bool released_early; /* A review may have released its key before the settlement was answered. */
} Parking;

/* Its answer is in the last two members, and in `has_changed` of the confirmed events. */
typedef struct {
    GPtrArray *confirmed;   /* Of Event. */
    bool has_retries;       /* Some of those were parked before. */
    GArray *parkings;       /* Of Parking. */
    size_t response_bytes;  /* Of all their answers. */
    int64_t server_started; /* Row addresses hold on this server only; 0 if on none. */
    bool parked_all;        /* No event to be parked had changed or vanished. */
    bool left_unsettled;    /* The table kept some confirmed rows, which are now parked so that no read brings them. */
} Settlement;

/* A key that filled the window while its events went slowly. It keeps a few; reads leave it out until those are gone,
 * and then go back to `resume`. */
typedef struct {
    KeyQueue *key;
    int64_t resume;
} Spill;

typedef struct {
    size_t max_bytes;
    uint32_t max_events;
    Micros poll_interval;
    bool rows_get_updated; /* It is worth a recheck to keep a row's new content ahead of its key's later events. */
} RouteLimits;

/* Called for each event whose send ended or that was turned away; `fate` is NULL for a confirm. */
typedef void (*RouteObserver)(void *owner, const Event *event, const Fate *fate);

struct Route {
    Gate *gate; /* Shared by the routes of one transport. */
    GRand *random;
    RouteLimits limits;
    RouteObserver observer;
    void *owner;

    Window window;
    Cursor cursor;
    Lanes lanes;
    TurnKind last_turn;

    bool reading, read_is_void;
    bool review_yields; /* To a read, if both are due. */
    bool must_empty;    /* Numbers may be used again, so no read starts while outdated events are in hand. */
    bool any_parked, more_pending;
    bool woken, read_again; /* Since the last read began. */
    Micros read_at, review_at, sampled_at, retry_at, full_since;
    uint32_t empty_reads, row_limit;
    size_t row_bytes;
    GArray *spills;

    Micros recheck_at;   /* NEVER if none is wanted. */
    bool awaits_recheck; /* Nothing is sent until then. */
    bool recheck_was_slow;
    int64_t seen_through; /* The `ended_through` of the read that last saw the rows in hand. */

    Settlement *gathering, *settling;
    bool settlement_is_out;
    Micros settle_at;
    GArray *parked; /* Of Parking: recorded, but a read from before that is still out. */
};

Route *route_new(Gate *gate, GRand *random, RouteLimits limits, RouteObserver observer, void *owner);
/* Only while nothing of it is out. */
void route_free(Route *route);

void route_set_lanes(Route *route, Lanes lanes);
/* Whether nothing is left of the lanes that it has lost. */
bool route_has_handed_over(const Route *route);
/* An operator changed rows: forgets the events that are not out. */
void route_refresh(Route *route);
/* Has everything above `floor` read again. */
void route_rewind(Route *route, int64_t floor);
/* Up to here, no row should be left that a read would return. */
int64_t route_done_through(const Route *route);
/* When the route next needs its driver, if no answer comes before. */
Micros route_deadline(const Route *route, Micros now);

/* NULL if no read is due. Hand the same Read back, once, to either of the next two. */
Read *route_next_read(Route *route, Micros now);
void route_on_read(Route *route, Read *read, Micros now);
void route_on_read_failed(Route *route, Read *read, Micros now);
/* New rows are likely. */
void route_wake(Route *route);
/* From now on, new rows will wake it. It looks once more for those that came before. */
void route_sleep(Route *route);
/* Whether its last reads found nothing, and whether it is finding events now. It can be neither. */
bool route_is_asleep(const Route *route);
bool route_is_busy(const Route *route);

/* Appends the events to send now. Each comes back to route_on_verdict, with `verdict` set, and `answer` too unless
 * it was confirmed. */
void route_take_sends(Route *route, Micros now, GPtrArray *sends);
void route_on_verdict(Event *event, Micros now);

typedef enum {
    SETTLE_DONE,
    SETTLE_FAILED,
    SETTLE_ABANDONED /* The lease or the table is gone, so the events are forgotten, and may be sent again. */
} SettleOutcome;

/* NULL if none is due. It stays the route's. One that failed comes again. */
Settlement *route_next_settlement(Route *route, Micros now);
void route_on_settled(Route *route, SettleOutcome outcome, Micros now);
