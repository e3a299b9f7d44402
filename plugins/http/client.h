/* Runs requests side by side on libcurl's multi interface, over kept-alive connections. It follows no redirect, and
 * sends a request at most once unless that is `repeatable`. */
#ifndef OUTBOXD_HTTP_CLIENT_H
#define OUTBOXD_HTTP_CLIENT_H

#include "request.h"

typedef struct http_client http_client;

/* Why a request has no answer. */
typedef enum http_failure {
    HTTP_ANSWERED,
    HTTP_UNREACHABLE, /* No connection, or TLS refused it. */
    HTTP_TIMED_OUT,   /* Sent, and not answered in time. */
    HTTP_CUT_OFF,     /* Sent, and the connection ended before the whole answer. */
    HTTP_RETIRED,     /* The same, but most likely because an HTTP/2 server closed a much-used connection. */
} http_failure;

typedef struct http_answer {
    http_failure failure;
    const char *cause; /* libcurl's words for a failure. */
    bool sent;         /* The server may have seen the request. */
    int64_t elapsed_ms;
    long status;        /* 0 after a failure. */
    outboxd_bytes body; /* Absent after a failure. */
    bool truncated;     /* The body went on past `response_limit`. */
    bool is_html;
    int64_t retry_after_ms;
} http_answer;

/* The answer is valid during the call, which may start other requests. */
typedef void (*http_callback)(void *data, const http_answer *answer);

/* Returns NULL after `fail`. */
http_client *client_new(const outboxd_host *host);
/* Abandons what is in flight, with no callback. */
void client_free(http_client *client);

/* Takes over the request's contents. The callback comes from a later client_poll. */
void client_start(http_client *client, http_request *request, http_callback callback, void *data);

/* Works until a request has ended, the host's `wake_fd` is readable or the time is up. */
void client_poll(http_client *client, int timeout_ms);

/* Connects, with TLS where the URL says so, and sends nothing. Returns NULL, or the cause (to g_free()). */
char *client_try_connecting(http_client *client, const char *url);

#endif
