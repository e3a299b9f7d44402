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

/* For an accepted request: the shorter id under which the inbox may hold it (see presets.h), or NULL. */
GString *verifier_short_id(const Verifier *self, outboxd_bytes body);
/* Whether it is to be stored under that id, if nothing is yet. */
bool verifier_prefers_short_id(const Verifier *self, const GString *id, const GString *short_id);
/* Whether it is a copy of what is stored under that id. If that content is gone, it is, unless it is dated later. */
bool verifier_is_copy(const Verifier *self, const GString *id, outboxd_bytes body, outboxd_bytes stored,
                      int64_t stored_at_s);

/* The default of max_body_size, which is above what the provider is known to send. */
size_t verifier_max_body_bytes(const Verifier *self);

/* Whether a header, named in lower case, may be stored: it is no credential and no matter of transport. */
bool verifier_keeps_header(const Verifier *self, const char *name);

/* The body that tells the provider to stop retrying. */
const char *verifier_reply(const Verifier *self);
