/* Decides whether a request comes from the holder of the secret, and which message it is. */
#pragma once

#include "pattern.h"

/* In the order of the checks: a later one says more about the request. */
typedef enum VerifierResult {
    VERIFIER_UNSIGNED,
    VERIFIER_FORGED,
    VERIFIER_STALE,
    VERIFIER_NO_ID,
    VERIFIER_ACCEPTED,
} VerifierResult;

/* It does not change once it is made, and keeps nothing of the host's. */
typedef struct Verifier Verifier;

/* From the section's settings; NULL after host->fail. */
Verifier *verifier_new(const outboxd_host *host);
void verifier_free(Verifier *self);

/* `request` gives the headers and the body. If it is accepted, the caller owns `*id` and `*key` (NULL: no key). */
VerifierResult verifier_check(const Verifier *self, PatternValues request, int64_t now_s, GString **id, GString **key);

/* Whether a header, named in lower case, may be stored: it is no credential and no matter of transport. */
bool verifier_keeps_header(const Verifier *self, const char *name);

/* The body that tells the provider to stop retrying. */
const char *verifier_reply(const Verifier *self);
