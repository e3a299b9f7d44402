#include "store/column_time.h"

#include "store/sql_text.h"

#define ZONE_KEY "time_zone"
/* Stands for infinity, and for the years after 9999. */
#define FAR_FUTURE (2932897 * DAY)

enum {
    DAYS_BEFORE_1970 = 719163,
    SECONDS_PER_DAY = 86400
};

/* An offset or an abbreviation means one thing to PostgreSQL and another to people, and knows no summer time. */
static bool check_zone_name(Db *db, const Section *section, const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;
    bool is_named = g_ascii_strcasecmp(name, "UTC") == 0 || (strchr(name, '/') && !strchr(name, ','));
    if (is_named && db_execute(db, "SELECT now() AT TIME ZONE $1", TEXT_PARAMS(name), &cause))
        return true;
    if (!is_named || error_is(cause, ERROR_FAILED))
        return section_fail(section, ZONE_KEY, error, "expected UTC, or the name of a zone such as Europe/Istanbul");
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

bool zone_resolve(Zone *zone, Db *db, const Table *table, ColumnRecord *record, GError **error)
{
    const char *stated = section_text(table->section, ZONE_KEY);
    if (stated && !check_zone_name(db, table->section, stated, error))
        return false;
    g_autoptr(PGresult) session = db_query(db, sql_adopted_session_zone, NULL, error);
    if (!session)
        return false;
    const char *name = result_text(session, 0, 0);
    /* Through a pooler, the server cannot tell that the zone came from the client. */
    const char *variable = g_getenv("PGTZ");
    bool is_clients = (variable && *variable) || result_bool(session, 0, 1);
    bool is_utc = result_bool(session, 0, 2);
    if (!stated)
        stated = column_record_zone(record, is_clients ? name : NULL);
    bool is_sessions = !stated || g_str_equal(stated, name);
    *zone = (Zone){.name = g_strdup(stated ? stated : name),
                   .literal = is_sessions ? NULL : sql_quote(stated),
                   .is_certain = stated || is_utc};
    is_utc = is_sessions ? is_utc : g_ascii_strcasecmp(stated, "UTC") == 0;
    zone->rules = is_utc ? g_time_zone_new_utc() : g_time_zone_new_identifier(zone->name);
    return true;
}

void zone_clear(Zone *zone)
{
    g_free(zone->name);
    g_free(zone->literal);
    g_clear_pointer(&zone->rules, g_time_zone_unref);
}

char *column_time_read_sql(const TableColumn *column, const char *value, const Zone *zone)
{
    if (column->kind == COLUMN_INTEGER)
        return sql_fill(sql_adopted_time_from_count, NULL, "c", value, NULL);
    if (column->value.base == BASE_TIMESTAMP && zone->literal)
        return g_strdup_printf("(%s::timestamp AT TIME ZONE %s)", value, zone->literal);
    return g_strconcat(value, "::timestamptz", NULL);
}

char *column_time_write_sql(const TableColumn *column, const char *moment, const Zone *zone)
{
    if (column->value.base == BASE_TIMESTAMP && zone->literal)
        return g_strdup_printf("%s AT TIME ZONE %s", moment, zone->literal);
    return g_strdup(moment);
}

/* Takes the digits at the start of `text`, and the separator after them. Returns how many there were. */
static int take_number(outboxd_bytes *text, char separator, uint64_t *number)
{
    size_t size = 0;
    for (*number = 0; size < text->size && g_ascii_isdigit(text->data[size]); size++)
        *number = *number * 10 + (text->data[size] - '0');
    size_t taken = size + (size < text->size && text->data[size] == separator);
    *text = (outboxd_bytes){text->data + taken, text->size - taken};
    return (int)size;
}

static bool is_before_christ(outboxd_bytes printed)
{
    return printed.data[printed.size - 1] == 'C';
}

bool column_time_parse_ordinary(outboxd_bytes printed, Micros *time)
{
    uint64_t year, month, day, hour, minute, second, fraction;
    if (!printed.size || is_before_christ(printed) || take_number(&printed, '-', &year) != 4 ||
        take_number(&printed, '-', &month) != 2 || take_number(&printed, ' ', &day) != 2 ||
        !g_date_valid_dmy(day, month, year))
        return false;
    take_number(&printed, ':', &hour);
    take_number(&printed, ':', &minute);
    take_number(&printed, '.', &second);
    for (int digits = take_number(&printed, '+', &fraction); digits < MOST_SECOND_DIGITS; digits++)
        fraction *= 10;
    GDate date;
    g_date_clear(&date, 1);
    g_date_set_dmy(&date, day, month, year);
    uint64_t of_the_day = ((hour * 60 + minute) * 60 + second) * SECOND + fraction;
    *time = ((Micros)g_date_get_julian(&date) - DAYS_BEFORE_1970) * DAY + (Micros)(of_the_day % DAY);
    return true;
}

/* See time_from_count.sql. */
static bool parse_count(outboxd_bytes printed, Micros *time)
{
    uint64_t count;
    int digits = take_number(&printed, '\0', &count);
    *time = (Micros)(digits <= 11   ? count * SECOND
                     : digits <= 14 ? count * MILLISECOND
                     : digits <= 17 ? count
                                    : count / 1000);
    return count > 0;
}

/* As PostgreSQL does, this takes a time that the clocks skip or repeat as the later of the two moments. */
static Micros offset_at(GTimeZone *rules, Micros local)
{
    int64_t seconds = local / SECOND;
    int after = g_time_zone_find_interval(rules, G_TIME_TYPE_UNIVERSAL, seconds + SECONDS_PER_DAY);
    int32_t offset = g_time_zone_get_offset(rules, after);
    return g_time_zone_get_offset(rules, g_time_zone_find_interval(rules, G_TIME_TYPE_UNIVERSAL, seconds - offset)) *
           SECOND;
}

bool column_time_parse(ValueType type, outboxd_bytes printed, const Zone *zone, Micros *time)
{
    if (!printed.size)
        return false;
    if (type.base == BASE_INTEGER)
        return parse_count(printed, time);
    if (!column_time_parse_ordinary(printed, time))
        *time = *printed.data == '-' || is_before_christ(printed) ? (1 - DAYS_BEFORE_1970) * DAY : FAR_FUTURE;
    else if (type.base == BASE_TIMESTAMP)
        *time -= offset_at(zone->rules, *time);
    return true;
}
