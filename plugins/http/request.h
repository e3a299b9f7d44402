/* Turns the settings and an event into the bytes of a request. */
#pragma once

#include "settings.h"

#include <curl/curl.h>

typedef struct HttpRequest {
    const char *method;
    char *url;
    struct curl_slist *headers;
    outboxd_bytes body; /* Points into `built_body`, the event or the settings. Absent only for GET. */
    char *built_body;
    bool repeatable; /* It changes nothing, so libcurl may send it again on a new connection. */
} HttpRequest;

/* These three return NULL, or why the event cannot be sent (to g_free()). `token` is NULL if there is no login. */
char *request_for_send(HttpRequest *request, const HttpSettings *settings, const outboxd_event *event,
                       const char *token);
char *request_for_lookup(HttpRequest *request, const HttpSettings *settings, const outboxd_event *event,
                         const char *token);
/* A lookup for a made-up event, which no destination can know. */
char *request_for_unknown_lookup(HttpRequest *request, const HttpSettings *settings, const char *token);
void request_for_login(HttpRequest *request, const HttpSettings *settings);

void request_clear(HttpRequest *request);
