/* Reads a JSON object as name-value pairs of text. jansson would round its numbers. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Appends "name\0value\0" to `pairs` for each member that is not null: a string unescaped, anything else as it was
 * written. Appends its OUTBOXD_HEADER_* to `types`. Returns how many, or -1 unless `json` is an object or null. */
int flat_json_pairs(const char *json, size_t size, GString *pairs, GString *types);
