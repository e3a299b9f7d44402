/* A [transport] section's keys, checked and ready for use. Strings are borrowed from the host. */
#ifndef OUTBOXD_HTTP_SETTINGS_H
#define OUTBOXD_HTTP_SETTINGS_H

#include "rules.h"

/* One of the three requests that a transport makes. Every text but `method` is a template. */
typedef struct http_endpoint {
    const char *url; /* NULL: not configured. */
    const char *method;
    GArray *headers;          /* outboxd_header; Content-Type is kept apart. */
    const char *content_type; /* NULL: the body decides, or there is none. */
    const char *body;         /* NULL: the payload, the form, or none. */
    outboxd_escape body_escape;
} http_endpoint;

typedef struct http_settings {
    const outboxd_host *host;
    http_endpoint send;
    http_endpoint lookup;
    http_endpoint login;
    GArray *form; /* outboxd_header: a multipart body's fields. Empty for other bodies. */
    const char *form_filename;
    GPtrArray *forwarded;    /* GPatternSpec: the event headers to pass on, in lower case. */
    GPtrArray *signing_keys; /* GBytes */
    GRegex *token_pattern;   /* NULL: the token is at a JSON path. */
    rule_set rules;
} http_settings;

extern const outboxd_option settings_options[];

/* Returns NULL after `fail`. */
http_settings *settings_read(const outboxd_host *host);
void settings_free(http_settings *settings);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(http_settings, settings_free)

/* Whether the ini file gives the endpoint this header. */
bool endpoint_has_header(const http_endpoint *endpoint, const char *name);

#endif
