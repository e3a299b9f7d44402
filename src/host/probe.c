#include "host/probe.h"

#include "host/services.h"

#include <sys/eventfd.h>
#include <unistd.h>

/* The calls that both halves of a plugin have. */
static outboxd_receiver half_in_use(const Binding *binding)
{
    const Plugin *plugin = &binding->plugin;
    return binding->transport ? (outboxd_receiver){.open = plugin->open, .probe = plugin->probe, .close = plugin->close}
                              : *plugin->receiver;
}

bool binding_can_probe(const Binding *binding)
{
    return half_in_use(binding).probe != NULL;
}

bool binding_probe(const Binding *binding, GError **error)
{
    outboxd_receiver half = half_in_use(binding);
    g_auto(Services) services;
    services_init(&services, binding);
    services.host.wake_fd = eventfd(0, EFD_CLOEXEC);
    void *state = half.open(&services.host);
    bool works = state && (!half.probe || half.probe(state));
    if (!works)
        section_fail(binding->section, services.failed_option, error, "%s", services_failure(&services));
    if (state)
        half.close(state);
    close(services.host.wake_fd);
    return works;
}
