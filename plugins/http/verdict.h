/* What the answer to a send, a lookup or a login means for an event. No I/O. */
#pragma once

#include "client.h"

typedef enum HttpMeaning {
    MEANS_VERDICT,     /* Nothing more can be done: `result` stands. */
    MEANS_STALE_TOKEN, /* Log in and ask again. */
    MEANS_DUPLICATE,   /* A send: the destination says that it has the event already. */
    MEANS_ABSENT,      /* A lookup: the event has not arrived. */
} HttpMeaning;

typedef struct HttpVerdict {
    HttpMeaning meaning;
    outboxd_result result; /* What stands if the sender takes no further step. Its summary is `summary`. */
    char summary[384];
} HttpVerdict;

/* `refused_before` says whether the answer before this one was a 403 or a 404, and is updated. */
void verdict_of_send(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer,
                     bool *refused_before);
void verdict_of_lookup(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer);
/* For a login that gave no token. `fault` says what a 2xx lacked, or is NULL. */
void verdict_of_login(HttpVerdict *verdict, const HttpAnswer *answer, const char *fault);
