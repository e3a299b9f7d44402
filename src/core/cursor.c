#include "core/cursor.h"

enum {
    SLEEPER_LAG = 4096,
    CHEAP_LAG = 64
};

void cursor_init(Cursor *cursor)
{
    *cursor = (Cursor){.sleeper_lag = SLEEPER_LAG, .cheap_lag = CHEAP_LAG};
    cursor_reset(cursor);
}

void cursor_fini(Cursor *cursor)
{
    g_clear_pointer(&cursor->last.writers, g_array_unref);
}

void cursor_reset(Cursor *cursor)
{
    cursor_fini(cursor);
    cursor->floor = cursor->final = cursor->drawn = SEQ_START;
    cursor->last = (Sample){.last_value = SEQ_START};
}

void cursor_note_row(Cursor *cursor, int64_t seq)
{
    int64_t final = MAX(cursor->final, cursor->floor);
    if (seq > final && seq - 1 == final)
        cursor->final = seq;
}

bool cursor_lags(const Cursor *cursor)
{
    return (double)cursor->drawn - (double)cursor->floor > (double)cursor->cheap_lag;
}

void cursor_advance(Cursor *cursor, int64_t through)
{
    cursor->floor = MAX(cursor->floor, MIN(through, cursor->final));
}

static unsigned writer_count(const Sample *sample)
{
    return sample->writers ? sample->writers->len : 0;
}

static Writer *writer_at(const Sample *sample, unsigned index)
{
    return &g_array_index(sample->writers, Writer, index);
}

static const Writer *find_writer(const Sample *sample, const Writer *wanted)
{
    for (unsigned i = 0; i < writer_count(sample); i++) {
        if (writer_at(sample, i)->id == wanted->id)
            return writer_at(sample, i);
    }
    return NULL;
}

bool cursor_has_sleepers(const Cursor *cursor)
{
    for (unsigned i = 0; i < writer_count(&cursor->last); i++) {
        if (writer_at(&cursor->last, i)->sleeper)
            return true;
    }
    return false;
}

bool cursor_continues(const Cursor *cursor, const Sample *sample)
{
    const Sample *last = &cursor->last;
    return !last->writers || (sample->last_value >= cursor->drawn && sample->sequence_file == last->sequence_file &&
                              sample->server_started == last->server_started);
}

int64_t cursor_observe(Cursor *cursor, Sample *sample)
{
    cursor->drawn = sample->last_value;
    if (!sample->writers)
        return SEQ_END;
    const Sample *last = &cursor->last;
    int64_t woken_above = SEQ_END, lowest_before = last->last_value;
    for (unsigned i = 0; i < writer_count(last); i++) {
        const Writer *before = writer_at(last, i), *now = find_writer(sample, before);
        lowest_before = MIN(lowest_before, before->above);
        if (before->sleeper && !(now && now->open_xid))
            woken_above = MIN(woken_above, before->above);
    }

    cursor->final = sample->last_value;
    for (unsigned i = 0; i < writer_count(sample); i++) {
        Writer *writer = writer_at(sample, i);
        const Writer *before = find_writer(last, writer);
        writer->above = before ? before->above : writer->prepared ? lowest_before : last->last_value;
        writer->sleeper =
            writer->open_xid && (double)sample->last_value - (double)writer->above > (double)cursor->sleeper_lag;
        writer->sleeper |= writer->open_xid && before && before->sleeper;
        if (!writer->sleeper)
            cursor->final = MIN(cursor->final, writer->above);
    }
    cursor_fini(cursor);
    cursor->last = *sample;
    sample->writers = NULL;
    return woken_above;
}
