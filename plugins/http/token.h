/* The token that a login gave, and how long to use it. */
#ifndef OUTBOXD_HTTP_TOKEN_H
#define OUTBOXD_HTTP_TOKEN_H

#include "client.h"

typedef struct http_token {
    char *value;         /* NULL: there is none. */
    int64_t renew_at_us; /* On the monotonic clock. */
    unsigned serial;     /* Tells one login's token from the next. */
} http_token;

bool token_is_fresh(const http_token *token);

/* Takes the token from a login's 2xx answer. Returns NULL, or what is wrong, as words to follow the status. */
const char *token_read(http_token *token, const http_settings *settings, const http_answer *answer);

void token_forget(http_token *token);

#endif
