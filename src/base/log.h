/* Lines on standard error, from any thread. Warnings and errors that repeat are counted instead of printed. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

typedef struct {
    const char *outbox, *transport, *inbox;
    const char *event_id, *topic, *failure_class, *correlation_id;
    bool never_summarise;
} LogFields;

#define log_error(...) log_write(OUTBOXD_LOG_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(OUTBOXD_LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_write(OUTBOXD_LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_write(OUTBOXD_LOG_DEBUG, __VA_ARGS__)

void log_configure(outboxd_log_level level, bool json);
bool log_enabled(outboxd_log_level level);

/* `fields` may be NULL. Lines count as repeats when they share `format` and a transport or inbox. */
void log_write(outboxd_log_level level, const LogFields *fields, const char *format, ...) G_GNUC_PRINTF(3, 4);
void log_write_list(outboxd_log_level level, const LogFields *fields, const char *format, va_list arguments)
    G_GNUC_PRINTF(3, 0);

/* Prints the counts of repeats whose minute is over, or of all. Call it about once a second. */
void log_summarise(bool all);
