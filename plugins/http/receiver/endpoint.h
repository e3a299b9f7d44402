/* One inbox's path on a port that several inboxes may share.
 *
 * The port's thread verifies each request and queues it, suspended. The inbox's thread takes all that are queued,
 * commits them together, and answers them. Every function here is for the inbox's thread. */
#pragma once

#include "server.h"
#include "verifier.h"

typedef struct Endpoint Endpoint;

typedef struct EndpointSettings {
    const outboxd_host *host; /* For the log, and for `recall`. */
    ServerSettings server;
    const char *path;
    size_t max_body_bytes; /* 0: the provider's. */
} EndpointSettings;

/* Any thread. Says that this path is about to be opened, so that for a while it answers 503 and not 404, which senders
 * take as final: the inboxes of a port do not open at the same instant. */
void endpoint_expect(const EndpointSettings *settings);

/* Owns `checker`, even if it fails: then it returns NULL, and a message to g_free(). It does not listen yet. */
Endpoint *endpoint_open(const EndpointSettings *settings, Verifier *checker, char **problem);

/* Makes sure that the port is listening. Returns NULL, or a message to g_free(). */
char *endpoint_listen(Endpoint *self);

/* Waits for verified requests, or for `wake_fd`. Returns their messages, which last until endpoint_answer. */
const GArray *endpoint_take(Endpoint *self, int wake_fd, int timeout_ms);
/* Gives the taken messages the ids under which the inbox knows them. Returns false if the database is away. */
bool endpoint_choose_ids(Endpoint *self);
void endpoint_answer(Endpoint *self, bool stored);

/* How many requests were refused since the last call, and why the latest was. */
uint64_t endpoint_refusals(Endpoint *self, const char **reason);

/* Answers 503 to whatever is queued. */
void endpoint_close(Endpoint *self);
