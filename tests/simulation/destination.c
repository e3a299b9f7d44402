#include "world.h"

static bool must_precede(const Row *earlier, const Row *row)
{
    bool was_committed = earlier->state != ROW_UNCOMMITTED && earlier->state != ROW_ROLLED_BACK;
    return row->key != NO_KEY && earlier->key == row->key && earlier->transport == row->transport && was_committed &&
           (earlier->transaction == row->transaction || earlier->committed_step < row->written_step);
}

static void arrive(int64_t seq)
{
    Row *rows = world.database.rows, *row = &rows[seq];
    if (row->state == ROW_UNCOMMITTED || row->state == ROW_ROLLED_BACK)
        violated("event %d arrived, and was never committed", (int)seq);
    if (row->arrivals && !world.has_faults)
        violated("event %d arrived twice, with no fault", (int)seq);
    if (row->arrivals && world.policies[row->transport].on_unknown == UNKNOWN_LOOK_UP)
        violated("event %d arrived twice, in spite of the lookup", (int)seq);
    for (const Row *earlier = &rows[1]; !row->arrivals && earlier < row; earlier++) {
        if (!earlier->arrivals && !earlier->excused && must_precede(earlier, row))
            violated("event %d overtook event %d of its key", (int)seq, (int)(earlier - rows));
    }
    row->arrivals++;
}

outboxd_result destination_receive(int64_t seq, bool may_have_arrived)
{
    Row *row = &world.database.rows[seq];
    outboxd_verdict outage = world.outage[row->transport];
    row->may_be_blamed |= outage == OUTBOXD_FAILED || (!outage && row->flaw > FLAW_FAILS_ONCE);
    if (outage)
        return (outboxd_result){.verdict = outage};
    if (may_have_arrived && row->arrivals && world.policies[row->transport].on_unknown == UNKNOWN_LOOK_UP)
        return (outboxd_result){.verdict = OUTBOXD_CONFIRMED};
    if (row->flaw) {
        outboxd_verdict verdict = row->flaw == FLAW_REJECTED ? OUTBOXD_REJECTED : OUTBOXD_FAILED;
        if (row->flaw == FLAW_FAILS_ONCE)
            row->flaw = FLAW_NONE;
        return (outboxd_result){.verdict = verdict};
    }
    arrive(seq);
    bool reply_is_lost = world.has_faults && !world.is_calm && chance(4);
    row->may_be_blamed |= reply_is_lost;
    if (reply_is_lost)
        return (outboxd_result){.verdict = chance(50) ? OUTBOXD_FAILED : OUTBOXD_UNAVAILABLE, .may_have_arrived = true};
    return (outboxd_result){.verdict = OUTBOXD_CONFIRMED};
}
