/* Reads one field of a body that nobody has vouched for yet, in time linear in its size and without changing it.
 *
 * Some providers sign fields rather than the body, so what is read here must be what a worker later reads in SQL:
 * names are compared unescaped, and of a repeated name the last counts, as in jsonb and outboxd.form().
 * The readers append the value to `out`, or return false if the field is absent. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

/* `path` holds member names and array indexes, and ends with NULL. A string is unescaped, null counts as absent, and
 * anything else keeps its text, since 1.10 and 1.1 sign differently. So does a string with a broken escape, which
 * must not pass for an absent field. It does not validate what it steps over. */
bool json_field(outboxd_bytes json, const char *const *path, GString *out);

/* Whether there is any value at `path`, even null. */
bool json_has(outboxd_bytes json, const char *const *path);

/* For application/x-www-form-urlencoded. */
bool form_field(outboxd_bytes form, const char *name, GString *out);
