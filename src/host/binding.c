#include "host/binding.h"

#include "host/services.h"

static bool load(const Config *config, const Section *section, Plugin *plugin, GError **error)
{
    if (!section_find(section, "plugin"))
        return section_fail(section, NULL, error, "add a line such as `plugin = http`");
    g_autoptr(GError) cause = NULL;
    return plugin_load(section_text(section, "plugin"), section_text(config->daemon, "plugin_dir"), plugin, &cause) ||
           section_fail(section, "plugin", error, "%s", cause->message);
}

static bool check_with_plugin(Binding *binding, Section *section, GError **error)
{
    if (!section_bind(section, binding->options, error) || !section_check_complete(section, error))
        return false;
    g_auto(Services) services;
    services_init(&services, binding);
    const Plugin *plugin = &binding->plugin;
    bool valid = binding->transport ? !plugin->check || plugin->check(&services.host, &binding->traits)
                                    : !plugin->receiver->check || plugin->receiver->check(&services.host);
    return valid || section_fail(section, services.failed_option, error, "%s", services_failure(&services));
}

static bool complete_policy(Binding *binding, GError **error)
{
    const outboxd_traits *traits = &binding->traits;
    Policy *policy = &binding->policy;
    if (traits->looks_up && policy->on_unknown == UNKNOWN_DEAD_LETTER)
        return section_fail(binding->section, "on_unknown", error, "the lookup decides such events; remove this line");
    if (traits->looks_up)
        policy->on_unknown = UNKNOWN_LOOK_UP;
    if (!policy->max_in_flight)
        policy->max_in_flight = MAX(traits->max_in_flight, 1);
    /* Only the head of a key can be parked, and a doubt has to be. */
    policy->key_depth = policy_tracks_doubt(policy) ? 1 : MAX(traits->key_depth, 1);
    return true;
}

Binding *binding_for_transport(const Config *config, const TransportConfig *transport, GError **error)
{
    Binding binding = {.section = transport->section, .transport = transport, .policy = transport->policy};
    if (!load(config, binding.section, &binding.plugin, error))
        return NULL;
    if (!binding.plugin.send) {
        section_fail(binding.section, "plugin", error, "this plugin only receives; use it in an [inbox NAME]");
        return NULL;
    }
    binding.options = binding.plugin.options;
    if (binding.plugin.traits)
        binding.traits = *binding.plugin.traits;
    bool valid = check_with_plugin(&binding, transport->section, error) && complete_policy(&binding, error);
    return valid ? g_memdup2(&binding, sizeof binding) : NULL;
}

Binding *binding_for_inbox(const Config *config, Section *section, GError **error)
{
    Binding binding = {.section = section};
    if (!load(config, section, &binding.plugin, error))
        return NULL;
    if (!binding.plugin.receiver) {
        section_fail(section, "plugin", error, "this plugin cannot receive; use http, kafka or amqp");
        return NULL;
    }
    binding.options = binding.plugin.receiver->options;
    return check_with_plugin(&binding, section, error) ? g_memdup2(&binding, sizeof binding) : NULL;
}
