#include "core/lease.h"

#include <glib.h>

/* Heartbeats also bring operators' orders, so even a long lease has one a second. */
#define LONGEST_INTERVAL SECOND
#define HURRIED_INTERVAL (100 * MILLISECOND)
#define CLOCK_SLACK (100 * MILLISECOND)

void lease_init(Lease *lease, Micros duration)
{
    *lease = (Lease){.duration = duration, .clock_offset = lease->clock_offset};
}

Lanes lease_usable(const Lease *lease, Micros now)
{
    return now < lease->send_until ? lease->kept : 0;
}

Lanes lease_begin_beat(Lease *lease, Micros now, bool settled)
{
    lease->beats++;
    lease->beat_started_at = now;
    lease->next_beat_at = NEVER;
    /* At once: the database may act on this heartbeat even if its answer is lost. */
    if (settled)
        lease->owned = lease->kept;
    return lease->owned;
}

static Micros usual_interval(const Lease *lease)
{
    return MIN(lease->duration / 5, LONGEST_INTERVAL);
}

/* The database read its clock at some moment of the heartbeat. The offset stays as it is unless that proves it wrong,
 * so that one relay's readings keep their order. */
static void follow_database_clock(Lease *lease, Micros now, Micros database_time)
{
    Micros least = database_time - now, most = database_time - lease->beat_started_at;
    if (!lease->clock_offset || lease->clock_offset < least - CLOCK_SLACK || lease->clock_offset > most + CLOCK_SLACK)
        lease->clock_offset = least;
}

void lease_on_renewed(Lease *lease, Micros now, Micros database_time, Lanes owned, int share)
{
    follow_database_clock(lease, now, database_time);
    lease->joined = true;
    lease->kept = (lease->kept & owned) | (owned & ~lease->owned);
    lease->owned = owned;
    while (lanes_count(lease->kept) > share)
        lease->kept &= lease->kept - 1;
    /* The last fifth is for cancelling sends, and for clocks that run at different rates. */
    lease->send_until = lease->beat_started_at + lease->duration * 4 / 5;
    bool balanced = lease->kept == owned && lanes_count(owned) == share;
    lease->next_beat_at = now + (balanced ? usual_interval(lease) : HURRIED_INTERVAL);
}

void lease_on_failed(Lease *lease, Micros now)
{
    lease->next_beat_at = now + usual_interval(lease) / 2;
}
