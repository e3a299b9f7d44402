/* Turns the settings and an event into the bytes of a request. */
#ifndef OUTBOXD_HTTP_REQUEST_H
#define OUTBOXD_HTTP_REQUEST_H

#include "settings.h"

#include <curl/curl.h>

typedef struct http_request {
    const char *method;
    char *url;
    struct curl_slist *headers;
    outboxd_bytes body; /* Points into `built_body`, the event or the settings. Absent only for GET. */
    char *built_body;
    bool repeatable; /* It changes nothing, so libcurl may send it again on a new connection. */
} http_request;

/* These two return NULL, or why the event cannot be sent (to g_free()). `token` is NULL if there is no login. */
char *request_for_send(http_request *request, const http_settings *settings, const outboxd_event *event,
                       const char *token);
char *request_for_lookup(http_request *request, const http_settings *settings, const outboxd_event *event,
                         const char *token);
void request_for_login(http_request *request, const http_settings *settings);

void request_clear(http_request *request);

#endif
