/* Keeps credentials out of inboxes and away from third parties, and keeps an event from redirecting a request. It
 * knows such headers by their names, and lets one pass only if the ini file names it. */
#pragma once

#include "config/section.h"

typedef enum {
    HEADERS_TO_INBOX,
    HEADERS_TO_THIRD_PARTY,
} HeaderDirection;

/* For one thread. */
typedef struct {
    const Section *section;
    HeaderDirection direction;
    GHashTable *decisions; /* By name. */
} HeaderFilter;

void header_filter_init(HeaderFilter *filter, const Section *section, HeaderDirection direction);
void header_filter_fini(HeaderFilter *filter);

/* `option` is the key that lists the exceptions. Logs the first time that it withholds a header. */
bool header_filter_passes(HeaderFilter *filter, const char *name, const char *option);

/* Returns a copy of the messages without the headers that may not be stored, to g_free(); or NULL if they have none. */
outboxd_message *header_filter_messages(HeaderFilter *filter, const outboxd_message *messages, size_t count);
