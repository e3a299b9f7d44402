/* What a [transport] section means to the core: its topics and its policy. */
#pragma once

#include "config/config.h"

TransportConfig *transport_config_new(Section *section, GError **error);
void transport_config_free(TransportConfig *transport);

/* Fails if a transport could never get an event. */
bool transport_config_check_routing(const GPtrArray *transports, GError **error);
