#include "daemon/setup.h"

#include "store/connect.h"
#include "store/grants.h"

static bool add_binding(GPtrArray *bindings, Binding *binding)
{
    if (binding)
        g_ptr_array_add(bindings, binding);
    return binding != NULL;
}

Setup *setup_load(const char *path, GError **error)
{
    Config *config = config_load(path, error);
    if (!config)
        return NULL;
    g_autoptr(Setup) setup = g_new(Setup, 1);
    *setup = (Setup){config, g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free), NULL};
    bool valid = connect_check_url(config->database, error);
    for (unsigned i = 0; valid && i < config->transports->len; i++)
        valid = add_binding(setup->transports, binding_for_transport(config, config->transports->pdata[i], error));
    for (unsigned i = 0; valid && i < config->inboxes->len; i++)
        valid = add_binding(setup->inboxes, binding_for_inbox(config, config->inboxes->pdata[i], error));
    if (valid && !config->transports->len && !config->inboxes->len)
        valid = fail(error, ERROR_USAGE, "%s: nothing to do; add a [transport NAME] or an [inbox NAME] section", path);
    return valid ? g_steal_pointer(&setup) : NULL;
}

bool setup_resolve(Setup *setup, Db *db, GError **error)
{
    g_autoptr(GPtrArray) outboxes = outboxes_resolve(db, setup->config, error);
    if (!outboxes || !grants_check(db, outboxes, error))
        return false;
    setup->outboxes = g_steal_pointer(&outboxes);
    return true;
}

void setup_free(Setup *setup)
{
    g_clear_pointer(&setup->outboxes, g_ptr_array_unref);
    g_ptr_array_unref(setup->inboxes);
    g_ptr_array_unref(setup->transports);
    config_unref(setup->config);
    g_free(setup);
}
