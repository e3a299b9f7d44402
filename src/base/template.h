/* Text with {name} placeholders. What is filled in is never scanned again. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    PLACEHOLDER_FILLED,
    PLACEHOLDER_UNKNOWN, /* The braces are literal text. */
    PLACEHOLDER_FAILED,
} PlaceholderResult;

/* Appends the value of `name` to `out`. */
typedef PlaceholderResult (*PlaceholderFill)(GString *out, const char *name, void *data);

/* False as soon as `fill` fails. */
bool template_expand(GString *out, const char *text, PlaceholderFill fill, void *data);
