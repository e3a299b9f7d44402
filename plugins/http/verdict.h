/* What the answer to a send, a lookup or a login means for an event. No I/O. */
#ifndef OUTBOXD_HTTP_VERDICT_H
#define OUTBOXD_HTTP_VERDICT_H

#include "client.h"

typedef enum http_meaning {
    MEANS_VERDICT,     /* Nothing more can be done: `result` stands. */
    MEANS_STALE_TOKEN, /* Log in and ask again. */
    MEANS_DUPLICATE,   /* A send: the destination says that it has the event already. */
    MEANS_ABSENT,      /* A lookup: the event has not arrived. */
} http_meaning;

typedef struct http_verdict {
    http_meaning meaning;
    outboxd_result result; /* What stands if the sender takes no further step. Its summary is `summary`. */
    char summary[384];
} http_verdict;

/* `refused_before` says whether the answer before this one was a 403 or a 404, and is updated. */
void verdict_of_send(http_verdict *verdict, const http_settings *settings, const http_answer *answer,
                     bool *refused_before);
void verdict_of_lookup(http_verdict *verdict, const http_settings *settings, const http_answer *answer);
/* For a login that gave no token. `fault` says what a 2xx lacked, or is NULL. */
void verdict_of_login(http_verdict *verdict, const http_answer *answer, const char *fault);

#endif
