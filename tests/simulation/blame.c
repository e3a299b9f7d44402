/* When a relay may give up on an event that has no flaw. It goes by true time, whatever the relays' clocks say. */
#include "relay.h"

/* A relay knows the database's clock to within the way back of a heartbeat's answer, and the slack that it allows. */
#define CLOCK_ERROR (200 * MILLISECOND)

static bool has_shown_life_since_failure(const Row *row)
{
    return row->first_failed_at && world.destinations[row->transport].alive_at >= row->first_failed_at - CLOCK_ERROR;
}

/* Fewer than breaker_threshold in a row. A confirm may start the count again only if it was sent after one of them. */
static bool may_sacrifice(SimFeed *feed, Micros sent_at)
{
    if (sent_at <= feed->outage_began_at)
        return true;
    return ++feed->sacrifices <= (feed->gate.policy->breaker_threshold - 1) * (1 + feed->early_rejections);
}

void blame_observe(void *owner, const Event *event, const Fate *fate)
{
    SimFeed *feed = owner;
    Row *row = &world.database.rows[event->seq];
    Destination *destination = &world.destinations[feed->transport];
    Micros sent_at = event->key->departure.at - feed->relay->skew;
    if (!fate)
        destination->alive_at = MAX(destination->alive_at, sent_at);
    if (!fate && sent_at > destination->outage_began_at)
        feed->sacrifices = 0;
    if (event->verdict != OUTBOXD_FAILED && event->verdict != OUTBOXD_REJECTED)
        return;
    if (feed->outage_began_at != destination->outage_began_at) {
        feed->outage_began_at = destination->outage_began_at;
        feed->early_rejections = feed->sacrifices = 0;
    }
    feed->early_rejections += event->verdict == OUTBOXD_REJECTED && sent_at <= feed->outage_began_at;
    if (!row->first_failed_at)
        row->first_failed_at = world.now;
    if (!fate || fate->kind != FATE_DEAD || row->may_be_blamed)
        return;
    Micros failing_for = world.now - MIN(row->first_failed_at, sent_at);
    if (event->verdict == OUTBOXD_FAILED)
        row->may_be_blamed =
            has_shown_life_since_failure(row) || failing_for + CLOCK_ERROR >= feed->gate.policy->retry_for;
    else
        row->may_be_blamed = (event->was_spared && has_shown_life_since_failure(row)) || may_sacrifice(feed, sent_at);
}
