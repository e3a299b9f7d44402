/* rabbitmq-c loads no CAs, cannot match an IP address and hides why a certificate was refused, so verification is
 * left to OpenSSL. */
#include "tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

static int note_refusal(int accepted, X509_STORE_CTX *store)
{
    if (!accepted) {
        SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
        const char **refusal = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
        *refusal = X509_verify_cert_error_string(X509_STORE_CTX_get_error(store));
    }
    return accepted;
}

/* Returns the option whose file is unusable, or NULL. */
static const char *load_files(SSL_CTX *context, const outboxd_host *host)
{
    const char *authorities = host->option(host, "ca_file");
    const char *certificate = host->option(host, "cert_file");
    const char *key = host->option(host, "key_file");
    const char *password = host->option(host, "key_password");

    if (authorities ? !SSL_CTX_load_verify_locations(context, authorities, NULL)
                    : !SSL_CTX_set_default_verify_paths(context))
        return "ca_file";
    if (!certificate)
        return NULL;
    if (!SSL_CTX_use_certificate_chain_file(context, certificate))
        return "cert_file";
    /* Given no password at all, OpenSSL would ask on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (void *)(password ? password : ""));
    if (!SSL_CTX_use_PrivateKey_file(context, key ? key : certificate, SSL_FILETYPE_PEM))
        return key ? "key_file" : "cert_file";
    return NULL;
}

amqp_socket_t *tls_socket_new(amqp_connection_state_t state, const outboxd_host *host, const char *server_name,
                              const char **refusal, const char **bad_option)
{
    amqp_socket_t *socket = amqp_ssl_socket_new(state);
    *bad_option = "url";
    if (!socket)
        return NULL;

    SSL_CTX *context = amqp_ssl_socket_get_context(socket);
    X509_VERIFY_PARAM *expected = SSL_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (g_hostname_is_ip_address(server_name) ? !X509_VERIFY_PARAM_set1_ip_asc(expected, server_name)
                                              : !X509_VERIFY_PARAM_set1_host(expected, server_name, 0))
        return NULL;
    amqp_ssl_socket_set_verify_hostname(socket, false);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_app_data(context, refusal);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, note_refusal);

    *bad_option = load_files(context, host);
    return *bad_option ? NULL : socket;
}

const char *tls_take_error(void)
{
    unsigned long error = ERR_peek_error();
    ERR_clear_error();
    if (!error)
        return NULL;
    return ERR_GET_LIB(error) == ERR_LIB_SYS ? g_strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
}
