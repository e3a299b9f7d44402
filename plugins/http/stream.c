#include "stream.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

static bool read_number_after(const char *line, const char *words, guint64 *number)
{
    const char *found = strstr(line, words);
    if (!found || !g_ascii_isdigit(found[strlen(words)]))
        return false;
    *number = g_ascii_strtoull(found + strlen(words), NULL, 10);
    return true;
}

static bool is_same_connection(const HttpConnection *a, const HttpConnection *b)
{
    return a->local_port == b->local_port && a->server_port == b->server_port &&
           strcmp(a->server_ip, b->server_ip) == 0;
}

/* Whichever request reads the connection's end hears of it for all of them. */
static void end_connection(const HttpConnection *connection, guint64 last_served_id, const GPtrArray *streams)
{
    for (guint i = 0; i < streams->len; i++) {
        HttpStream *stream = streams->pdata[i];
        if (is_same_connection(&stream->connection, connection)) {
            stream->connection_is_ending = true;
            stream->refused |= stream->id > last_served_id;
        }
    }
}

static int local_port_of(int fd)
{
    struct sockaddr_in6 address = {0}; /* An IPv4 address has its port in the same place. */
    socklen_t size = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 ? ntohs(address.sin6_port) : -1;
}

static bool is_open(const HttpConnection *connection, const GArray *sockets)
{
    bool found = false;
    for (guint i = 0; i < sockets->len; i++) {
        struct pollfd hangup = {.fd = g_array_index(sockets, int, i), .events = POLLRDHUP};
        if (local_port_of(hangup.fd) != connection->local_port)
            continue;
        if (poll(&hangup, 1, 0) != 0)
            return false;
        found = true;
    }
    return found;
}

/* libcurl tries a request again when its connection has ended, or when the server has reset its stream as refused.
 * On a connection that it has used before, it says "died" of both, so only a healthy connection proves the second. */
static bool was_reset_as_refused(const HttpStream *stream, const GArray *sockets, const char *error)
{
    return stream->id && !stream->connection_is_ending && (!*error || g_str_has_prefix(error, "Connection died")) &&
           is_open(&stream->connection, sockets);
}

/* libcurl leaves the connection, so what it traces next concerns another. */
static void leave_connection(HttpStream *stream, bool refused)
{
    *stream = (HttpStream){.refused = stream->refused || refused};
}

void stream_read_trace(HttpStream *stream, const char *line, const GPtrArray *streams, const GArray *sockets,
                       const char *error)
{
    guint64 number;
    if (g_str_has_prefix(line, "Using Stream ID: ")) /* libcurl 7 */
        read_number_after(line, ": ", &stream->id);
    else if (g_str_has_prefix(line, "[HTTP/2] [") && strstr(line, "] OPENED stream")) /* libcurl 8 */
        read_number_after(line, "] [", &stream->id);
    else if (g_str_has_prefix(line, "rec") && strstr(line, " GOAWAY, ") &&
             read_number_after(line, "last_stream=", &number))
        end_connection(&stream->connection, number, streams);
    else if (g_str_has_prefix(line, "TLS") && strstr(line, "alert"))
        end_connection(&stream->connection, G_MAXUINT64, streams);
    else if (g_str_has_prefix(line, "Connection died"))
        leave_connection(stream, was_reset_as_refused(stream, sockets, error));
    else if (g_str_has_prefix(line, "REFUSED_STREAM") || g_str_has_prefix(line, "Downgrades to HTTP/1.1"))
        leave_connection(stream, true); /* IIS asks for HTTP/1.1 where it needs a client certificate. */
}
