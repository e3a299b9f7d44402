#include "world.h"

static bool has_arrived(const Row *row, unsigned content)
{
    return row->arrived >> content & 1;
}

static bool is_missing_before(const Row *earlier, const Row *row)
{
    bool was_committed = earlier->state != ROW_UNCOMMITTED && earlier->state != ROW_ROLLED_BACK;
    if (row->key == NO_KEY || earlier->key != row->key || earlier->transport != row->transport || !was_committed ||
        earlier->excused)
        return false;
    if (earlier->content > 1 && earlier->updated_step < row->written_step)
        return !has_arrived(earlier, earlier->content);
    return !earlier->arrived &&
           (earlier->transaction == row->transaction || earlier->committed_step < row->written_step);
}

static void arrive(int64_t seq, unsigned content)
{
    Row *rows = world.database.rows, *row = &rows[seq];
    if (row->state == ROW_UNCOMMITTED || row->state == ROW_ROLLED_BACK)
        violated("event %d arrived, and was never committed", (int)seq);
    if (has_arrived(row, content) && !world.has_faults)
        violated("event %d arrived twice, with no fault", (int)seq);
    if (has_arrived(row, content) && world.policies[row->transport].on_unknown == UNKNOWN_LOOK_UP)
        violated("event %d arrived twice, in spite of the lookup", (int)seq);
    for (const Row *earlier = &rows[1]; !row->arrived && earlier < row; earlier++) {
        if (is_missing_before(earlier, row))
            violated("event %d overtook event %d of its key", (int)seq, (int)(earlier - rows));
    }
    row->arrived |= 1U << content;
}

outboxd_result destination_receive(const Event *event)
{
    Row *row = &world.database.rows[event->seq];
    outboxd_verdict outage = world.destinations[row->transport].outage;
    bool looks_up = event->view.may_have_arrived && world.policies[row->transport].on_unknown == UNKNOWN_LOOK_UP;
    /* A lookup that gets a 4xx says neither found nor absent. */
    if (outage)
        return (outboxd_result){.verdict = looks_up && outage == OUTBOXD_REJECTED ? OUTBOXD_UNAVAILABLE : outage,
                                .may_be_outage = true,
                                .login_refused = outage == OUTBOXD_UNAVAILABLE && chance(5)};
    if (looks_up && has_arrived(row, content_of(event)))
        return (outboxd_result){.verdict = OUTBOXD_CONFIRMED};
    row->may_be_blamed |= row->flaw > FLAW_FAILS_ONCE;
    if (row->flaw) {
        outboxd_verdict verdict = row->flaw == FLAW_REJECTED ? OUTBOXD_REJECTED : OUTBOXD_FAILED;
        if (row->flaw == FLAW_FAILS_ONCE)
            row->flaw = FLAW_NONE;
        return (outboxd_result){.verdict = verdict, .may_be_outage = event->seq % 2};
    }
    arrive(event->seq, content_of(event));
    if (world.has_faults && !world.is_calm && chance(4)) /* The reply is lost. */
        return (outboxd_result){.verdict = chance(50) ? OUTBOXD_FAILED : OUTBOXD_UNAVAILABLE, .may_have_arrived = true};
    return (outboxd_result){.verdict = OUTBOXD_CONFIRMED};
}
