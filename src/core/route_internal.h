/* Shared by the files that implement route.h. */
#pragma once

#include "core/route.h"

#define DATABASE_RETRY_DELAY (250 * MILLISECOND)

/* `seq` is the lowest that left memory unsettled, or SEQ_END. */
void route_read_again_from(Route *route, int64_t seq);
/* After a failure of the database, nothing that was read or sampled before can be trusted. */
void route_start_over(Route *route);
/* window_update, and the end of a spill. `key` may be gone afterwards. */
void route_update_key(Route *route, KeyQueue *key);

/* Has the key's events read again; those that are out, unless they get confirmed. `key` may be gone afterwards. */
void route_reread_key(Route *route, KeyQueue *key);
/* Parked rows may have changed behind its back, so a review must come before any read. */
void route_review_first(Route *route);

/* Whether the event's row was seen lately enough for it to be sent. Asks for a recheck in good time. */
bool route_is_fresh(Route *route, const Event *event, Micros now);
/* Before a read's events enter the window. */
void route_note_seen(Route *route, const Read *read);
void route_on_recheck(Route *route, const Read *recheck, Micros now);

Micros route_read_deadline(const Route *route);
Micros route_send_deadline(const Route *route, Micros now);
/* Whether the answers that await the next settlement have used up their share of memory. */
bool route_is_full_of_answers(const Route *route);
Micros route_settle_deadline(const Route *route);

Settlement *settlement_new(void);
void settlement_free(Settlement *settlement);
/* A review has released keys, from this seq up. */
void route_note_release(Route *route, int64_t seq);
void route_finish_parkings(Route *route);
