#include "base/log.h"

#include "base/clock.h"
#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define REPEAT_PERIOD (60 * SECOND)
enum {
    LINES_PER_PERIOD = 10
};

typedef struct {
    outboxd_log_level level;
    char *transport, *inbox;
    char *last_message;
    Micros since;
    unsigned printed, left_out;
    unsigned gists[LINES_PER_PERIOD]; /* Of the printed lines. */
} Repeats;

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static atomic_int most_verbose = OUTBOXD_LOG_INFO;
static atomic_bool as_json;
static pthread_mutex_t repeats_lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *repeats_by_kind;

void log_configure(outboxd_log_level level, bool json)
{
    most_verbose = (int)level;
    as_json = json;
}

bool log_enabled(outboxd_log_level level)
{
    return (int)level <= most_verbose;
}

static void append_field(GString *line, bool json, const char *name, const char *value)
{
    if (!value)
        return;
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    g_string_append_printf(line, json ? ",\"%s\":\"" : " %s=\"", name);
    text_append_json(line, valid, strlen(valid));
    g_string_append_c(line, '"');
}

static void print_line(outboxd_log_level level, const LogFields *fields, const char *message)
{
    bool json = as_json;
    int64_t now_us = g_get_real_time();
    char time[32];
    strftime(time, sizeof time, "%FT%T", gmtime_r(&(time_t){now_us / SECOND}, &(struct tm){0}));

    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, json ? "{\"time\":\"%s.%03dZ\",\"level\":\"%s\"" : "%s.%03dZ %s: ", time,
                    (int)(now_us % SECOND / MILLISECOND), level_names[level]);
    if (json)
        append_field(line, json, "message", message);
    else
        text_append_printable(line, message);
    append_field(line, json, "outbox", fields->outbox);
    append_field(line, json, "transport", fields->transport);
    append_field(line, json, "inbox", fields->inbox);
    append_field(line, json, "event_id", fields->event_id);
    append_field(line, json, "topic", fields->topic);
    append_field(line, json, "class", fields->failure_class);
    append_field(line, json, "correlation_id", fields->correlation_id);
    g_string_append(line, json ? "}\n" : "\n");
    (void)fputs(line->str, stderr);
}

static void repeats_free(void *data)
{
    Repeats *repeats = data;
    g_free(repeats->transport);
    g_free(repeats->inbox);
    g_free(repeats->last_message);
    g_free(repeats);
}

/* A hash that passes over the timings in libraries' messages, which would make every repeat look new. */
static unsigned gist_of(const char *message)
{
    g_auto(GStrv) pieces = g_regex_split_simple("[0-9]+ ?(?:ms|milliseconds)\\b", message, G_REGEX_RAW, 0);
    g_autofree char *gist = g_strjoinv(NULL, pieces);
    return g_str_hash(gist);
}

static bool is_repeat(outboxd_log_level level, const LogFields *fields, const char *format, const char *message)
{
    g_autofree char *kind = g_strconcat(format, "\n", fields->transport ? fields->transport : fields->inbox, NULL);
    pthread_mutex_lock(&repeats_lock);
    if (!repeats_by_kind)
        repeats_by_kind = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, repeats_free);
    Repeats *repeats = g_hash_table_lookup(repeats_by_kind, kind);
    if (!repeats) {
        repeats = g_new(Repeats, 1);
        *repeats = (Repeats){level, g_strdup(fields->transport), g_strdup(fields->inbox), .since = clock_now()};
        g_hash_table_insert(repeats_by_kind, g_steal_pointer(&kind), repeats);
    }
    bool repeat = repeats->printed == LINES_PER_PERIOD;
    unsigned gist = repeat ? 0 : gist_of(message);
    for (unsigned i = 0; !fields->event_id && i < repeats->printed; i++)
        repeat |= repeats->gists[i] == gist;
    if (repeat)
        repeats->left_out++;
    else
        repeats->gists[repeats->printed++] = gist;
    g_free(repeats->last_message);
    repeats->last_message = g_strdup(message);
    pthread_mutex_unlock(&repeats_lock);
    return repeat;
}

void log_write_list(outboxd_log_level level, const LogFields *fields, const char *format, va_list arguments)
{
    static const LogFields no_fields;
    if (!log_enabled(level))
        return;
    if (!fields)
        fields = &no_fields;
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    if (level > OUTBOXD_LOG_WARNING || fields->never_summarise || !is_repeat(level, fields, format, message))
        print_line(level, fields, message);
}

void log_write(outboxd_log_level level, const LogFields *fields, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_write_list(level, fields, format, arguments);
    va_end(arguments);
}

static gboolean end_period(void *kind G_GNUC_UNUSED, void *value, void *began_by)
{
    const Repeats *repeats = value;
    if (repeats->since > *(Micros *)began_by)
        return false;
    if (repeats->left_out) {
        g_autofree char *message = g_strdup_printf("%u more like this: %s", repeats->left_out, repeats->last_message);
        print_line(repeats->level, &(LogFields){.transport = repeats->transport, .inbox = repeats->inbox}, message);
    }
    return true;
}

void log_summarise(bool all)
{
    Micros began_by = all ? NEVER : clock_now() - REPEAT_PERIOD;
    pthread_mutex_lock(&repeats_lock);
    if (repeats_by_kind)
        g_hash_table_foreach_remove(repeats_by_kind, end_period, &began_by);
    pthread_mutex_unlock(&repeats_lock);
}
