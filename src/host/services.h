/* The part of outboxd_host that is the same for every use of a plugin. */
#pragma once

#include "host/binding.h"
#include "host/header_filter.h"

/* Embed it as the first member, then set `done`, or `store`, `can_store` and `report`, and `wake_fd`. */
typedef struct {
    outboxd_host host;
    const Binding *binding;
    char *failure, *failed_option; /* From the plugin's last call of `fail`. */
    char *problem;                 /* From the last `expand`. */
    bool login_refused;            /* The plugin has said so since this was cleared. */
    HeaderFilter headers;
} Services;

void services_init(Services *services, const Binding *binding);
void services_fini(Services *services);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Services, services_fini)

/* Never NULL. */
const char *services_failure(const Services *services);
