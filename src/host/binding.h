/* A [transport] or [inbox] section joined to its plugin, with every key checked. Read-only once made. */
#pragma once

#include "config/config.h"
#include "host/plugin.h"

typedef struct {
    const Section *section;
    Plugin plugin;
    const outboxd_option *options;    /* Of the half that the section uses. */
    const TransportConfig *transport; /* NULL for an inbox, which has no traits or policy either. */
    outboxd_traits traits;
    Policy policy;
} Binding;

/* Free these with g_free. `config` must outlive them. */
Binding *binding_for_transport(const Config *config, const TransportConfig *transport, GError **error);
Binding *binding_for_inbox(const Config *config, Section *section, GError **error);
