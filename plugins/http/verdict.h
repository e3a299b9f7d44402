/* What the answer to a send, a lookup or a login means for an event. No I/O. */
#pragma once

#include "token.h"

typedef enum HttpMeaning {
    MEANS_VERDICT,      /* Nothing more can be done: `result` stands. */
    MEANS_UNAUTHORIZED, /* The token, key or password was refused. */
    MEANS_UNCLEAR,      /* A send: the answer was lost, or is not the API's own. A lookup may tell at once. */
    MEANS_DUPLICATE,    /* A send: the destination says that it has the event already. */
    MEANS_ABSENT,       /* A lookup: the event has not arrived. */
} HttpMeaning;

typedef struct HttpVerdict {
    HttpMeaning meaning;
    bool authorized;       /* The answer shows that the credentials were accepted. */
    outboxd_result result; /* What stands if the sender takes no further step. Its summary is `summary`. */
    char summary[384];
} HttpVerdict;

/* What earlier sends were answered with, where that changes the meaning of the next answer. */
typedef struct SendHistory {
    bool refused_last; /* The last answer was a 403 or a 404. */
    bool confirmed_plainly;
    bool confirmed_by_page;
} SendHistory;

/* Updates `history`. */
void verdict_of_send(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer,
                     SendHistory *history);
void verdict_of_lookup(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer);
/* For a login that gave no token. `fault` says what a 2xx lacked. */
void verdict_of_login(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer, TokenFault fault);
