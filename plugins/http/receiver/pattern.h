/* Text with placeholders for the parts of a request, such as "{header.webhook-id}.{timestamp}.{body}".
 *
 * The placeholders are {body}, {body_sha256}, {header.NAME}, {json.PATH}, {form.NAME}, {timestamp}, {secret} and
 * {salt}. One that ends in "?" may be absent or empty; so may {body}. {header.A|B} is the first of the two that is
 * there. A pattern does not change once it is parsed. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

typedef enum PatternSource {
    PATTERN_LITERAL = 0,
    PATTERN_BODY = 1 << 0,
    PATTERN_BODY_SHA256 = 1 << 1,
    PATTERN_HEADER = 1 << 2,
    PATTERN_JSON = 1 << 3,
    PATTERN_FORM = 1 << 4,
    PATTERN_TIMESTAMP = 1 << 5,
    PATTERN_SECRET = 1 << 6,
    PATTERN_SALT = 1 << 7,
    PATTERN_REQUEST = PATTERN_BODY | PATTERN_BODY_SHA256 | PATTERN_HEADER | PATTERN_JSON | PATTERN_FORM,
} PatternSource;

/* What the placeholders stand for. The strings may be NULL. */
typedef struct PatternValues {
    const outboxd_header *headers;
    size_t header_count;
    outboxd_bytes body;
    const char *timestamp;
    const char *secret;
    const char *salt;
} PatternValues;

typedef struct Pattern Pattern;

/* NULL if a brace starts no known placeholder. */
Pattern *pattern_parse(const char *text);
void pattern_free(Pattern *self);

/* Whether it has a placeholder of any of these pattern_sources. */
bool pattern_uses(const Pattern *self, unsigned sources);
bool pattern_uses_header(const Pattern *self, const char *name);

/* The filled-in text, or NULL if a value that it needs is absent or empty. */
GString *pattern_fill(const Pattern *self, const PatternValues *values);
