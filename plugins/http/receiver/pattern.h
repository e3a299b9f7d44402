/* Text with placeholders for the parts of a request, such as "{header.webhook-id}.{timestamp}.{body}".
 *
 * The placeholders are {body}, {body_sha256}, {header.NAME}, {json.PATH}, {form.NAME}, {timestamp}, {secret} and
 * {salt}. One that ends in "?" may be absent or empty; so may {body}. A pattern does not change once it is parsed. */
#ifndef OUTBOXD_HTTP_PATTERN_H
#define OUTBOXD_HTTP_PATTERN_H

#include <glib.h>
#include <outboxd/plugin.h>

typedef enum pattern_source {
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
} pattern_source;

/* What the placeholders stand for. The strings may be NULL. */
typedef struct pattern_values {
    const outboxd_header *headers;
    size_t header_count;
    outboxd_bytes body;
    const char *timestamp;
    const char *secret;
    const char *salt;
} pattern_values;

typedef struct pattern pattern;

/* NULL if a brace starts no known placeholder. */
pattern *pattern_parse(const char *text);
void pattern_free(pattern *self);

/* Whether it has a placeholder of any of these pattern_sources. */
bool pattern_uses(const pattern *self, unsigned sources);
bool pattern_uses_header(const pattern *self, const char *name);

/* The filled-in text, or NULL if a value that it needs is absent or empty. */
GString *pattern_fill(const pattern *self, const pattern_values *values);

#endif
