/* Tells when an HTTP/2 server has refused a request's stream, which means that it did nothing with the request.
 * Servers do that routinely: nginx retires each connection after 1,000 requests, and refuses the ones behind them.
 *
 * libcurl has no call for this, so it is read from libcurl's trace. If the trace changes its words, no stream counts
 * as refused, and its request is merely one that may have arrived. */
#pragma once

#include <glib.h>
#include <netinet/in.h>
#include <stdbool.h>

/* The two ends of a TCP connection. */
typedef struct HttpConnection {
    char server_ip[INET6_ADDRSTRLEN];
    int server_port;
    int local_port;
} HttpConnection;

typedef struct HttpStream {
    HttpConnection connection;
    guint64 id; /* 0 until the request has left over HTTP/2. */
    bool connection_is_ending;
    bool refused;
} HttpStream;

/* Takes one line of a request's trace. `streams` are those of all requests, `sockets` are libcurl's (int),
 * and `error` is the first error that libcurl has recorded for this request. */
void stream_read_trace(HttpStream *stream, const char *line, const GPtrArray *streams, const GArray *sockets,
                       const char *error);
