/* Simulated time and chance. */
#include "world.h"

#include <stdio.h>

typedef struct {
    Micros at;
    uint64_t order;
    Action action;
    void *data;
} Entry;

World world;

static int compare_entries(const void *left, const void *right, void *unused G_GNUC_UNUSED)
{
    const Entry *first = left, *second = right;
    if (first->at != second->at)
        return first->at < second->at ? -1 : 1;
    return first->order < second->order ? -1 : 1;
}

void schedule(Micros delay, Action action, void *data)
{
    Entry *entry = g_new(Entry, 1);
    *entry = (Entry){world.now + delay, ++world.next_id, action, data};
    g_sequence_insert_sorted(world.agenda, entry, compare_entries, NULL);
}

void advance(void)
{
    GSequenceIter *first = g_sequence_get_begin_iter(world.agenda);
    Entry entry = *(Entry *)g_sequence_get(first);
    g_sequence_remove(first);
    world.now = entry.at;
    world.step++;
    entry.action(entry.data);
}

int pick(int below)
{
    return g_rand_int_range(world.random, 0, below);
}

bool chance(int percent)
{
    return pick(100) < percent;
}

Micros some_time(Micros longest)
{
    Micros limit = chance(80) ? longest / 50 : longest;
    return 1 + (Micros)(g_rand_double(world.random) * (double)limit);
}

void trace(const char *format, ...)
{
    if (!world.is_traced)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    printf("%.6f %s\n", (double)world.now / SECOND, line);
}

void violated(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    printf("VIOLATION at step %" G_GINT64_FORMAT ": %s\nReplay it with: ./dev simulate 1 %u\n", world.step, message,
           world.seed);
    (void)fflush(stdout);
    _Exit(1);
}
