/* Writers that draw numbers, commit late, prepare and roll back; and one that updates and deletes pending rows. */
#include "world.h"

static void begin(void *session);

static Flaw pick_flaw(void)
{
    int lot = pick(100);
    return lot < 5 ? FLAW_FAILS_ONCE : lot < 7 ? FLAW_REJECTED : lot < 8 ? FLAW_ALWAYS_FAILS : FLAW_NONE;
}

static void release_locks(void *data)
{
    *(Session *)data = (Session){0};
    schedule(some_time(500 * MILLISECOND), begin, data);
}

static void end(void *data)
{
    Session *session = data;
    RowState outcome = chance(85) ? ROW_PENDING : ROW_ROLLED_BACK;
    for (int64_t seq = 1; seq <= world.database.last_value; seq++) {
        Row *row = &world.database.rows[seq];
        if (row->transaction == session->transaction) {
            row->state = outcome;
            row->committed_step = world.step;
            trace("event %d (key %d, transport %d) %s", (int)seq, row->key, row->transport,
                  outcome == ROW_PENDING ? "commits" : "rolls back");
        }
    }
    /* Its rows are visible before its lock goes. */
    session->has_xid = false;
    schedule(some_time(100 * MILLISECOND), release_locks, session);
}

static void prepare(void *data)
{
    Session *session = data;
    session->prepared = true;
    session->lock_id = ++world.next_id;
    schedule(some_time(SECOND), end, session);
}

static void draw_number(void *data);

static void insert(void *data)
{
    ((Session *)data)->has_xid = true;
    bool goes_on = chance(70) && world.database.last_value < world.rows_to_write;
    schedule(some_time(chance(10) ? 3 * SECOND : 20 * MILLISECOND),
             goes_on      ? draw_number
             : chance(10) ? prepare
                          : end,
             data);
}

static void draw_number(void *data)
{
    const Session *session = data;
    world.database.rows[++world.database.last_value] = (Row){
        .key = chance(10)   ? NO_KEY
               : chance(30) ? 0
                            : pick(world.keys),
        .transport = chance(75) ? 0 : 1,
        .size = chance(3) ? 20000 : 10,
        .flaw = pick_flaw(),
        .content = 1,
        .transaction = session->transaction,
        .written_step = world.step,
    };
    schedule(some_time(5 * MILLISECOND), insert, data);
}

static void begin(void *data)
{
    if (world.is_calm || world.database.last_value >= world.rows_to_write)
        return;
    world.next_id++;
    *(Session *)data = (Session){.transaction = world.next_id, .lock_id = world.next_id};
    draw_number(data);
}

/* It prefers the oldest rows, which relays are likeliest to have in hand. */
static void change_a_row(void *unused)
{
    if (world.is_calm)
        return;
    for (Row *row = &world.database.rows[1]; row <= &world.database.rows[world.database.last_value]; row++) {
        if (row->state != ROW_PENDING || row->content == MOST_CONTENTS || !chance(20))
            continue;
        row->ended_at[row->content] = world.now;
        if (chance(20)) {
            row->state = ROW_DISCARDED;
            row->excused = true;
        } else {
            row->content++;
            row->updated_step = world.step;
        }
        trace("event %d is %s", (int)(row - world.database.rows), row->state == ROW_PENDING ? "updated" : "deleted");
        break;
    }
    schedule(pick(200) * MILLISECOND, change_a_row, unused);
}

void application_start(void)
{
    if (world.limits.rows_get_updated)
        change_a_row(NULL);
    for (int i = 0; i < WRITERS; i++)
        schedule(some_time(SECOND), begin, &world.database.sessions[i]);
}
