/* A [transport] section's keys, checked and ready for use. Strings are borrowed from the host. */
#pragma once

#include "rules.h"

/* One of the three requests that a transport makes. Every text but `method` is a template. */
typedef struct HttpEndpoint {
    const char *url; /* NULL: not configured. */
    const char *method;
    GArray *headers;          /* outboxd_header; Content-Type is kept apart. */
    const char *content_type; /* NULL: the body decides, or there is none. */
    const char *body;         /* NULL: the payload, the form, or none. */
    outboxd_escape body_escape;
} HttpEndpoint;

typedef struct HttpSettings {
    const outboxd_host *host;
    HttpEndpoint send;
    HttpEndpoint lookup;
    HttpEndpoint login;
    GArray *form; /* outboxd_header: a multipart body's fields. Empty for other bodies. */
    const char *form_filename;
    GPtrArray *forwarded;    /* GPatternSpec: the event headers to pass on, in lower case. */
    GPtrArray *signing_keys; /* GBytes */
    GRegex *token_pattern;   /* NULL: the token is at a JSON path. */
    RuleSet rules;
    bool has_credentials; /* A login, a password or a key may go with its requests. */
    bool has_one_url;     /* No topic, type or header chooses where an event is sent. */
    bool keeps_replies;   /* The application reads the answers' bodies. */
} HttpSettings;

extern const outboxd_option settings_options[];

/* Returns NULL after `fail`. */
HttpSettings *settings_read(const outboxd_host *host);
void settings_free(HttpSettings *settings);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpSettings, settings_free)

/* Whether its URL or body needs more of an event than its id and key. */
bool endpoint_names_event_details(const HttpEndpoint *endpoint);

/* Whether the ini file gives the endpoint this header. */
bool endpoint_has_header(const HttpEndpoint *endpoint, const char *name);
