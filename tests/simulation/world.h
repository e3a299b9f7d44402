/* A seeded simulation of several relays. They run the real core (src/core); the database, the application and the
 * destinations are models. Every step happens at a moment of its own, so any two can interleave. */
#pragma once

#include "core/lease.h"
#include "core/route.h"

enum {
    MOST_ROWS = 400,
    TRANSPORTS = 2,
    RELAYS = 3,
    WRITERS = 4,
    MOST_LEASES = 256,
    MOST_CONTENTS = 4,
    NO_KEY = -1
};

typedef enum {
    ROW_UNCOMMITTED,
    ROW_ROLLED_BACK,
    ROW_PENDING,
    ROW_SETTLED,
    ROW_DISCARDED
} RowState;
typedef enum {
    NOT_PARKED,
    PARKED_WAITING,
    PARKED_DEAD,
    PARKED_CLEARED
} ParkedState;
typedef enum {
    FLAW_NONE,
    FLAW_FAILS_ONCE,
    FLAW_ALWAYS_FAILS,
    FLAW_REJECTED
} Flaw;

typedef struct {
    ParkedState state;
    bool holds, releasing, failed_before, needs_token, may_have_arrived, is_unknown;
    uint64_t first_ticket, last_ticket; /* Of the reviews that saw this version of the row. */
    bool was_rejected, was_skipped, is_replay;
    uint32_t attempts;
    unsigned content; /* What may have arrived; 0 for any. */
    Micros first_failure_at, next_attempt_at;
} ParkedRow;

/* Its seq is its index, from 1. */
typedef struct {
    RowState state;
    int key, transport;
    size_t size;
    Flaw flaw;
    uint64_t transaction;
    int64_t written_step, committed_step;
    unsigned content; /* Counts from 1, and each update adds one. */
    int64_t updated_step;
    Micros ended_at[MOST_CONTENTS + 1]; /* When each content was replaced or deleted; 0 while it stands. */
    ParkedRow parked;
    Micros doubted_since;      /* 0 if it is not in doubt. */
    unsigned doubted_contents; /* A bit for each. */

    uint64_t arrived;       /* A bit for each content. */
    Micros first_failed_at; /* When a relay first heard of that; 0 for never. */
    bool excused;           /* Later events of its key may pass it. */
    bool may_be_blamed;     /* A relay had good reason to make it a dead letter. */
} Row;

typedef struct {
    bool exists, wants_lanes;
    Lanes lanes;
    int64_t beat;
    Micros expires_at;
    uint8_t in_hand[MOST_ROWS + 1]; /* The content, or 0. */
} LeaseRow;

/* An open transaction of the application's. */
typedef struct {
    uint64_t transaction, lock_id; /* 0 when there is none. */
    bool has_xid, prepared;
} Session;

typedef struct {
    Row rows[MOST_ROWS + 1];
    int64_t last_value;
    Session sessions[WRITERS];
    LeaseRow leases[MOST_LEASES];
    int lease_count;
    int64_t refreshes;
    bool paused[TRANSPORTS];
    Micros alive_at[TRANSPORTS];
    bool is_down;
} Database;

typedef struct {
    outboxd_verdict outage; /* 0 while it is up. A blanket 4xx is OUTBOXD_REJECTED. */
    Micros outage_began_at;
    bool confirms_slowly;
    Micros alive_at; /* The latest start of a send whose confirm a relay has heard. */
} Destination;

typedef struct SimRelay SimRelay;

typedef struct {
    uint32_t seed;
    bool is_traced;
    GRand *random;
    Micros now;
    int64_t step;
    GSequence *agenda;

    /* What the seed chose. */
    Policy policies[TRANSPORTS];
    RouteLimits limits;
    Micros lease;
    int keys, rows_to_write;
    bool has_faults, has_skewed_clocks;

    Database database;
    Destination destinations[TRANSPORTS];
    bool is_calm; /* No more faults or writes begin. */
    SimRelay *relays[RELAYS];
    GPtrArray *all_relays; /* The dead too: their requests may still be on the way. */
    uint64_t next_id;
} World;

extern World world;

/* ---- agenda.c ---- */

typedef void (*Action)(void *data);
void schedule(Micros delay, Action action, void *data);
/* Runs the next action. */
void advance(void);
int pick(int below);
bool chance(int percent);
/* Mostly short, now and then up to `longest`. */
Micros some_time(Micros longest);
/* Prints when a single seed is replayed. */
void trace(const char *format, ...) G_GNUC_PRINTF(1, 2);
G_GNUC_NORETURN void violated(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* ---- application.c ---- */

void application_start(void);

/* An event's digests are the number of its content. */
static inline unsigned content_of(const Event *event)
{
    return event->digests.whole;
}

/* ---- database.c: each function is one transaction, as in src/store/sql ---- */

bool row_is_in(int64_t seq, Lanes lanes);
void database_read(int transport, Read *read);
/* Returns the ticket that releases what it saw. */
uint64_t database_review(int transport, Read *read);
void database_release(uint64_t ticket, int transport, Lanes lanes);
Sample database_sample(bool lists_writers);
void database_recheck(GArray *versions);
bool database_record_in_hand(int lease, int transport, const GArray *versions);
bool database_remove(int lease, const GPtrArray *events);
bool database_park(int lease, const Event *event, ParkedRow parked, bool *found);

typedef struct {
    int lease;
    bool joining, wants_lanes;
    int64_t beat;
    Lanes lanes; /* To keep, and then as owned. */
    int share;
    Micros alive_at[TRANSPORTS]; /* As the relay knows it, and then as all do. */
    Micros database_time;
} Beat;
bool database_heartbeat(Beat *beat);
void database_leave(int lease);

void operator_skip(int64_t seq);
void operator_replay(int64_t seq);
void operator_discard(int64_t seq);
void database_sweep_orphans(void);

/* ---- destination.c: also checks order and phantoms ---- */

outboxd_result destination_receive(const Event *event);

/* ---- relay.c ---- */

SimRelay *relay_start(void);
void relay_crash(SimRelay *relay);
void relay_freeze(SimRelay *relay, Micros duration);
/* Winds down; then it leaves, or starts on new routes as after SIGHUP. */
void relay_stop(SimRelay *relay, bool reload);
bool relay_is_alive(const SimRelay *relay);
void relay_free(void *relay);
