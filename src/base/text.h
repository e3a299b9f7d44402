/* Escaping, so that users' text stays text wherever it goes. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The inside of a JSON string. `text` must be UTF-8. */
void text_append_json(GString *out, const char *text, size_t size);
/* XML text or an attribute value. False if `text` holds a character that XML cannot carry. */
bool text_append_xml(GString *out, const char *text, size_t size);
void text_append_url(GString *out, const char *text, size_t size);
/* For a terminal or a log: one line, with control characters and stray bytes spelled out. */
void text_append_printable(GString *out, const char *text);

/* For people, rounded down: 40s, 12min, 5h 3min, 9d. */
char *text_duration(double seconds);

/* Of `names`, the one that `wrong` is most likely a misspelling of. NULL only if there are none. */
const char *text_nearest(const char *wrong, const GPtrArray *names);
