#include "certificate.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

struct Certificate {
    const char *chain_path;
    const char *key_path;
    char *chain; /* The files' contents. */
    char *key;
    gnutls_certificate_credentials_t credentials;
};

static void certificate_clear(void *data)
{
    Certificate *self = data;
    g_clear_pointer(&self->credentials, gnutls_certificate_free_credentials);
    g_free(self->chain);
    g_free(self->key);
}

void certificate_unref(Certificate *self)
{
    g_rc_box_release_full(self, certificate_clear);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Certificate, certificate_unref)

static Certificate *read_files(const char *chain_path, const char *key_path, char **problem)
{
    g_autoptr(Certificate) self = g_rc_box_new0(Certificate);
    g_autoptr(GError) error = NULL;
    self->chain_path = chain_path;
    self->key_path = key_path;
    if (g_file_get_contents(chain_path, &self->chain, NULL, &error) &&
        g_file_get_contents(key_path, &self->key, NULL, &error))
        return g_steal_pointer(&self);
    *problem = g_strdup(error->message);
    return NULL;
}

static bool parse(Certificate *self, char **problem)
{
    const gnutls_datum_t chain = {(unsigned char *)self->chain, (unsigned)strlen(self->chain)};
    const gnutls_datum_t key = {(unsigned char *)self->key, (unsigned)strlen(self->key)};
    int status = gnutls_certificate_allocate_credentials(&self->credentials);
    if (status >= 0)
        status = gnutls_certificate_set_x509_key_mem(self->credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
    if (status < 0)
        *problem = g_strdup_printf("tls_certificate and tls_key must be matching, unencrypted PEM files: %s",
                                   gnutls_strerror(status));
    return status >= 0;
}

Certificate *certificate_load(const char *chain_path, const char *key_path, char **problem)
{
    g_autoptr(Certificate) self = read_files(chain_path, key_path, problem);
    return self != NULL && parse(self, problem) ? g_steal_pointer(&self) : NULL;
}

Certificate *certificate_reload(const Certificate *old, char **problem)
{
    g_autoptr(Certificate) self = read_files(old->chain_path, old->key_path, problem);
    bool changed = self != NULL && (strcmp(self->chain, old->chain) != 0 || strcmp(self->key, old->key) != 0);
    return changed && parse(self, problem) ? g_steal_pointer(&self) : NULL;
}

Certificate *certificate_attach(Certificate *self, gnutls_session_t session)
{
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, self->credentials);
    return g_rc_box_acquire(self);
}
