#include "store/spelling.h"

#include "store/column_time.h"
#include "store/routing.h"
#include "store/sql_text.h"

#define PRINTED "outboxd.spelled({c})"
#define IN_UTC "({c}::timestamptz AT TIME ZONE 'UTC')"
#define ZONELESS "{c}::timestamp"
/* The years that every spelling can hold. Others, and infinity, are left as PostgreSQL prints them. */
#define IF_ORDINARY(time, spelled)                                                                                     \
    "CASE WHEN " time " >= '0001-01-01' AND " time " < '10000-01-01' THEN " spelled " ELSE " PRINTED " END"
/* What PRINTED gives, without the cost of changing settings for each value. */
#define ISO_TIME(time) "rtrim(rtrim(to_char(" time ", 'YYYY-MM-DD HH24:MI:SS.US'), '0'), '.')"

enum {
    DATE_BYTES = 10,
    WHOLE_SECONDS_BYTES = 19,
    MILLISECOND_DIGITS = 3
};

static const char *plain_sql(const TableColumn *column)
{
    switch (column->value.base) {
    case BASE_BYTES:
        return "(E'\\\\x' || encode({c}::bytea, 'hex'))";
    case BASE_MONEY:
        return "translate(" PRINTED ", '$,', '')";
    case BASE_DATE:
        return IF_ORDINARY("{c}::date", "to_char(" ZONELESS ", 'YYYY-MM-DD')");
    case BASE_TIMESTAMP:
        return IF_ORDINARY(ZONELESS, ISO_TIME(ZONELESS));
    case BASE_TIMESTAMPTZ:
        return IF_ORDINARY(IN_UTC, ISO_TIME(IN_UTC) " || '+00'");
    case BASE_NUMERIC:
        return "{c}::text";
    default:
        return column->kind & (COLUMN_XML | COLUMN_OTHER) ? PRINTED : "{c}::text";
    }
}

static const char *debezium_sql(const TableColumn *column)
{
    switch (column->value.base) {
    case BASE_DATE:
        return IF_ORDINARY("{c}::date", "({c}::date - '1970-01-01'::date)::text");
    case BASE_TIMESTAMP:
        return IF_ORDINARY(ZONELESS, "(extract(epoch FROM " ZONELESS ") * {per_second})::bigint::text");
    case BASE_TIMESTAMPTZ:
        return IF_ORDINARY(IN_UTC, "left(to_char(" IN_UTC ", 'YYYY-MM-DD\"T\"HH24:MI:SS.US'), {width}) || 'Z'");
    default:
        return plain_sql(column);
    }
}

/* Debezium writes as many digits of the second as the column can hold. */
static size_t debezium_width(ValueType type)
{
    return WHOLE_SECONDS_BYTES + (type.second_digits ? 1 + type.second_digits : 0);
}

char *spelling_sql(const TableColumn *column, const char *value, Dialect dialect)
{
    g_autofree char *width = g_strdup_printf("%zu", debezium_width(column->value));
    return sql_fill(dialect == DIALECT_DEBEZIUM ? debezium_sql(column) : plain_sql(column), NULL, "c", value, "width",
                    width, "per_second", column->value.second_digits <= MILLISECOND_DIGITS ? "1000" : "1000000", NULL);
}

static outboxd_bytes content_of(const GString *buffer)
{
    return (outboxd_bytes){buffer->str, buffer->len};
}

static outboxd_bytes debezium_time(ValueType type, outboxd_bytes printed, GString *buffer)
{
    Micros time;
    if (!column_time_parse_ordinary(printed, &time))
        return printed;
    if (type.base != BASE_TIMESTAMPTZ) {
        Micros unit = type.base == BASE_DATE ? DAY : type.second_digits <= MILLISECOND_DIGITS ? MILLISECOND : 1;
        g_string_printf(buffer, "%" G_GINT64_FORMAT, time / unit);
        return content_of(buffer);
    }
    g_string_printf(buffer, "%.*s.%06d", (int)MIN(printed.size, WHOLE_SECONDS_BYTES), printed.data,
                    (int)((time % SECOND + SECOND) % SECOND));
    buffer->str[DATE_BYTES] = 'T';
    return content_of(g_string_append_c(g_string_truncate(buffer, debezium_width(type)), 'Z'));
}

static outboxd_bytes bare_amount(outboxd_bytes printed, GString *buffer)
{
    g_string_truncate(buffer, 0);
    for (size_t i = 0; i < printed.size; i++) {
        if (printed.data[i] != '$' && printed.data[i] != ',')
            g_string_append_c(buffer, printed.data[i]);
    }
    return content_of(buffer);
}

outboxd_bytes spelling_of(ValueType type, outboxd_bytes printed, Dialect dialect, GString *buffer)
{
    if (!printed.size)
        return printed;
    switch (type.base) {
    case BASE_BOOLEAN:
        return *printed.data == 't' ? (outboxd_bytes){"true", 4} : (outboxd_bytes){"false", 5};
    case BASE_PADDED:
        while (printed.size && printed.data[printed.size - 1] == ' ')
            printed.size--;
        return printed;
    case BASE_MONEY:
        return bare_amount(printed, buffer);
    case BASE_DATE:
    case BASE_TIMESTAMP:
    case BASE_TIMESTAMPTZ:
        return dialect == DIALECT_DEBEZIUM ? debezium_time(type, printed, buffer) : printed;
    default:
        return printed;
    }
}

bool transport_is_debezium(const TransportConfig *transport)
{
    return g_str_equal(section_text(transport->section, "format"), "debezium");
}

char *dialect_is_debezium_sql(const Config *config, const char *topic)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    bool all_are = true;
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        g_autofree char *routed = transport_is_debezium(transport) ? routing_condition(config, transport, topic) : NULL;
        if (routed)
            g_string_append_printf(sql, "%s%s", sql->len ? " OR " : "", routed);
        all_are &= routed != NULL;
    }
    return g_strdup(!sql->len ? "false" : all_are ? "true" : sql->str);
}

Dialect dialect_of_topic(const Config *config, const char *topic)
{
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        for (char **glob = transport->topics; *glob; glob++) {
            if (g_pattern_match_simple(*glob, topic))
                return transport_is_debezium(transport) ? DIALECT_DEBEZIUM : DIALECT_PLAIN;
        }
    }
    return DIALECT_PLAIN;
}
