#pragma once

#include "rabbitmq.h"

#include <outboxd/plugin.h>

/* Gives `state` a socket that accepts only a certificate valid for `server_name`, a DNS name or an address. If the
 * handshake refuses one, `*refusal` is set to the reason. Returns NULL, with the key at fault in `*bad_option`, if
 * a file cannot be loaded. */
amqp_socket_t *tls_socket_new(amqp_connection_state_t state, const outboxd_host *host, const char *server_name,
                              const char **refusal, const char **bad_option);

/* Why OpenSSL last failed on this thread, or NULL. Forgets it. */
const char *tls_take_error(void);
