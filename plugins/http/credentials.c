#include "credentials.h"

#include <glib.h>

enum {
    /* A password can be changed while the transport is idle. */
    PROVEN_FOR_US = 60 * G_USEC_PER_SEC,
};

bool credentials_are_proven(const HttpCredentials *credentials)
{
    return credentials->accepted && g_get_monotonic_time() - credentials->accepted_at_us < PROVEN_FOR_US;
}

bool credentials_may_renew(const HttpCredentials *credentials, const CredentialUse *use)
{
    /* After a refusal, the next login is for the host's breaker to time. */
    if (use->renewed || use->refusals_before != credentials->refusals)
        return false;
    /* An event that is always refused would otherwise cost a login at each retry, while the token serves the others. */
    return !credentials->renewal_failed || !credentials->accepted;
}

void credentials_on_accepted(HttpCredentials *credentials, const CredentialUse *use)
{
    credentials->accepted = true;
    credentials->accepted_at_us = g_get_monotonic_time();
    credentials->accepted_serial = MAX(credentials->accepted_serial, use->token_serial);
    if (use->renewed)
        credentials->renewal_failed = false;
}

bool credentials_on_refused(HttpCredentials *credentials, const CredentialUse *use)
{
    bool token_has_worked = use->token_serial && use->token_serial <= credentials->accepted_serial;
    bool at_fault = !credentials->accepted && !token_has_worked;
    credentials->accepted = false;
    credentials->renewal_failed |= use->renewed;
    credentials->refusals += at_fault;
    return at_fault;
}
