/* The token that a login gave, and how long to use it. */
#pragma once

#include "client.h"

typedef struct HttpToken {
    char *value;         /* NULL: there is none. */
    int64_t renew_at_us; /* On the monotonic clock. */
    unsigned serial;     /* Tells one login's token from the next. */
} HttpToken;

typedef enum TokenFault {
    TOKEN_OK,
    TOKEN_MISSING,
    TOKEN_UNUSABLE, /* Over 16 KB, or not plain text. */
} TokenFault;

bool token_is_fresh(const HttpToken *token);

/* Takes the token from a login's 2xx answer. */
TokenFault token_read(HttpToken *token, const HttpSettings *settings, const HttpAnswer *answer);

void token_forget(HttpToken *token);
