/* Tells an expired token from refused credentials, and keeps the number of refused logins small. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct HttpCredentials {
    bool accepted;            /* By the last answer that told. */
    int64_t accepted_at_us;   /* On the monotonic clock. */
    unsigned accepted_serial; /* The newest token that has been accepted; see HttpToken. */
    bool renewal_failed;      /* The last request that was repeated with a new token was refused again. */
    unsigned refusals;        /* How many times they have been reported as refused. */
} HttpCredentials;

/* What one event's current request has tried. */
typedef struct CredentialUse {
    unsigned token_serial;    /* 0 without a login. */
    bool renewed;             /* It is a repeat, with a newer token. */
    unsigned refusals_before; /* HttpCredentials.refusals when the event was handed over. */
} CredentialUse;

/* Whether many requests may carry them at once. Otherwise a wrong password would cost a failed login for each. */
bool credentials_are_proven(const HttpCredentials *credentials);

/* Whether a request whose token was refused is worth a new login. */
bool credentials_may_renew(const HttpCredentials *credentials, const CredentialUse *use);

void credentials_on_accepted(HttpCredentials *credentials, const CredentialUse *use);

/* For a refused request that is not repeated. Returns whether the credentials are at fault, rather than one event or
 * a token that has had its time. */
bool credentials_on_refused(HttpCredentials *credentials, const CredentialUse *use);
