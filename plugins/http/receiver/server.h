/* An HTTP server for small POSTs whose answers come later, from other threads.
 *
 * It has one thread, which makes every libmicrohttpd call and runs the callbacks. A request is routed once its headers
 * are in, and handled once its body is. The handler answers it, or leaves it suspended for server_resume. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

typedef struct Server Server;

typedef struct ServerSettings {
    const char *address;         /* HOST:PORT */
    const char *tls_certificate; /* File names; both or neither. */
    const char *tls_key;
    unsigned max_connections;
    int64_t idle_timeout_ms; /* For a request's headers, and again for its body, however it trickles in. */
} ServerSettings;

typedef struct ServerAnswer {
    unsigned status;  /* 0: none yet. */
    const char *text; /* Must last until the request is finished. */
} ServerAnswer;

typedef struct ServerRequest {
    const char *path;
    GArray *headers; /* Of outboxd_header, named in lower case. */
    GString *body;
    bool too_large;        /* The body is not kept. */
    bool no_room;          /* Likewise, because other large bodies fill the port's memory. */
    bool too_slow;         /* It was cut off. */
    size_t max_body_bytes; /* `route` sets this and `data`. */
    void *data;
} ServerRequest;

typedef struct ServerCallbacks {
    ServerAnswer (*route)(void *context, ServerRequest *request);  /* With no answer, the body is read. */
    ServerAnswer (*handle)(void *context, ServerRequest *request); /* With no answer, it is suspended. */
    void (*finish)(void *context, ServerRequest *request);         /* For every routed request, however it ends. */
    void (*rest)(void *context);                                   /* All that had arrived has been handled. */
    void (*renewal)(void *context, const char *problem); /* The TLS files have changed. NULL: they are in use. */
} ServerCallbacks;

/* Checks the settings alone. Returns NULL, or a message to g_free() about `*option`. */
char *server_check(const ServerSettings *settings, const char **option);

/* Tries the TLS files without listening. Returns NULL, or a message to g_free(). */
char *server_probe(const ServerSettings *settings);

/* NULL, with a message in `*problem` to g_free(), if it cannot listen. The settings' strings must outlive it. */
Server *server_start(const ServerSettings *settings, const ServerCallbacks *callbacks, void *context, char **problem);

/* Any thread. Answers suspended requests, which the caller may not touch again. */
void server_resume(Server *self, const GPtrArray *requests, ServerAnswer answer);

/* Every suspended request must have been resumed, and the handler must suspend no more. Sends the answers first. */
void server_stop(Server *self);
