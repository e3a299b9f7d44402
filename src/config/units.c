#include "config/units.h"

#include <glib.h>

typedef struct {
    const char *name;
    double factor;
} Unit;

static const Unit time_units[] = {{"ms", 1},   {"s", 1e3},     {"sec", 1e3}, {"m", 6e4},     {"min", 6e4},
                                  {"h", 36e5}, {"hour", 36e5}, {"d", 864e5}, {"day", 864e5}, {0}};
static const Unit size_units[] = {{"", 1},          {"B", 1},         {"KB", 1 << 10},
                                  {"KiB", 1 << 10}, {"MB", 1 << 20},  {"MiB", 1 << 20},
                                  {"GB", 1 << 30},  {"GiB", 1 << 30}, {0}};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Returns what follows the number, or NULL. */
static const char *read_number(const char *text, double *number)
{
    char *end;
    *number = g_ascii_strtod(text, &end);
    bool plain_decimal = end > text && (size_t)(end - text) == strspn(text, "0123456789.");
    return plain_decimal && *number <= 1e15 ? skip_blanks(end) : NULL;
}

static bool apply_unit(const char *name, const Unit *units, double *number)
{
    for (; name && units->name; units++) {
        if (g_ascii_strcasecmp(name, units->name) == 0) {
            *number *= units->factor;
            return true;
        }
    }
    return false;
}

bool units_parse_number(const char *text, double *number)
{
    const char *rest = read_number(text, number);
    return rest && !*rest;
}

bool units_parse_duration(const char *text, int64_t *time_ms)
{
    double number = 0;
    if (g_ascii_strcasecmp(text, "forever") == 0)
        number = FOREVER_MS;
    else if (strcmp(text, "0") != 0 && !apply_unit(read_number(text, &number), time_units, &number))
        return false;
    *time_ms = (int64_t)(MIN(number, (double)FOREVER_MS) + 0.5);
    return true;
}

bool units_parse_size(const char *text, int64_t *bytes)
{
    double number;
    if (!apply_unit(read_number(text, &number), size_units, &number) || number > 1e15)
        return false;
    *bytes = (int64_t)number;
    return true;
}

bool units_parse_rate(const char *text, double *count_a_second)
{
    double count, period_ms = 1;
    const char *period = read_number(text, &count);
    if (period && !*period && count == 0) {
        *count_a_second = 0;
        return true;
    }
    if (!period || *period != '/')
        return false;
    period = skip_blanks(period + 1);
    if (g_ascii_isdigit(*period))
        period = read_number(period, &period_ms);
    if (!apply_unit(period, time_units, &period_ms) || period_ms < 1e-3)
        return false;
    *count_a_second = count * 1000 / period_ms;
    return true;
}
