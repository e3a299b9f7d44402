/* Runs requests side by side on libcurl's multi interface, over kept-alive connections. It follows no redirect, and
 * sends a request at most once, unless that is `repeatable` or the server has refused its HTTP/2 stream. */
#pragma once

#include "request.h"

typedef struct HttpClient HttpClient;

/* Why a request has no answer. */
typedef enum HttpFailure {
    HTTP_ANSWERED,
    HTTP_UNREACHABLE, /* No connection, or TLS, a proxy or HTTP/2 refused it. */
    HTTP_TIMED_OUT,   /* Sent, and not answered in time. */
    HTTP_CUT_OFF,     /* Sent, and the connection ended before an answer. */
} HttpFailure;

typedef struct HttpAnswer {
    HttpFailure failure;
    const char *cause;  /* libcurl's words for a failure, or for a body that broke off. */
    bool sent;          /* The server may have seen the request. */
    int64_t elapsed_ms; /* Since the request began to leave. */
    long status;        /* 0 after a failure. */
    HttpBody body;      /* Decompressed. Absent after a failure. */
    bool is_page;       /* The body is a web page, such as gateways answer with. */
    bool proxy_refused_login;
    int64_t retry_after_ms;
} HttpAnswer;

/* The answer is valid during the call, which may start other requests. */
typedef void (*HttpCallback)(void *data, const HttpAnswer *answer);

/* Returns NULL after `fail`. */
HttpClient *client_new(const outboxd_host *host);
/* Abandons what is in flight, with no callback. */
void client_free(HttpClient *client);

/* Takes over the request's contents. The callback comes from a later client_poll. */
void client_start(HttpClient *client, HttpRequest *request, HttpCallback callback, void *data);

/* Works until a request has ended, the host's `wake_fd` is readable or the time is up. */
void client_poll(HttpClient *client, int timeout_ms);

/* Connects, with TLS where the URL says so, and sends nothing. Returns NULL, or the cause (to g_free()). */
char *client_try_connecting(HttpClient *client, const char *url);
