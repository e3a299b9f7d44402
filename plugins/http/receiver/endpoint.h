/* One inbox's path on a port that several inboxes may share.
 *
 * The port's thread verifies each request and queues it, suspended. The inbox's thread takes all that are queued,
 * commits them together, and answers them. Every function here is for the inbox's thread. */
#ifndef OUTBOXD_HTTP_ENDPOINT_H
#define OUTBOXD_HTTP_ENDPOINT_H

#include "server.h"
#include "verifier.h"

typedef struct endpoint endpoint;

typedef struct endpoint_settings {
    server_settings server;
    const char *path;
    size_t max_body_bytes;
} endpoint_settings;

/* Any thread. Says that this path is about to be opened, so that for a while it answers 503 and not 404, which senders
 * take as final: the inboxes of a port do not open at the same instant. */
void endpoint_expect(const endpoint_settings *settings);

/* Owns `checker`, even if it fails: then it returns NULL, and a message to g_free(). It does not listen yet. */
endpoint *endpoint_open(const endpoint_settings *settings, verifier *checker, char **problem);

/* Makes sure that the port is listening. Returns NULL, or a message to g_free(). */
char *endpoint_listen(endpoint *self);

/* Waits for verified requests, or for `wake_fd`. Returns their messages, which last until endpoint_answer. */
const GArray *endpoint_take(endpoint *self, int wake_fd, int timeout_ms);
void endpoint_answer(endpoint *self, bool stored);

/* How many requests were refused since the last call, and why the latest was. */
uint64_t endpoint_refusals(endpoint *self, const char **reason);

/* Answers 503 to whatever is queued. */
void endpoint_close(endpoint *self);

#endif
