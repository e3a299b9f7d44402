/* A server's certificate chain and private key, from PEM files. It is counted, since a connection goes on using the
 * one that it began with. For one thread at a time. */
#pragma once

#include <gnutls/gnutls.h>

typedef struct Certificate Certificate;

/* NULL, with a message in `*problem` to g_free(), if the files are unusable. The paths must outlive it. */
Certificate *certificate_load(const char *chain_path, const char *key_path, char **problem);

/* The same from the files of `old`, but NULL with no message if they have not changed. */
Certificate *certificate_reload(const Certificate *old, char **problem);

/* Makes a session, before its handshake, present this certificate. Returns a reference to keep until it has ended. */
Certificate *certificate_attach(Certificate *self, gnutls_session_t session);

void certificate_unref(Certificate *self);
