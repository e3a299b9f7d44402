#include "daemon/setup.h"

#include "daemon/monitor.h"
#include "store/adoption.h"
#include "store/connect.h"
#include "store/continuity.h"
#include "store/grants.h"

static bool add_binding(GPtrArray *bindings, Binding *binding)
{
    if (binding)
        g_ptr_array_add(bindings, binding);
    return binding != NULL;
}

static bool same_text(const Section *section, const Section *other, const char *key)
{
    return g_strcmp0(section_text(section, key), section_text(other, key)) == 0;
}

static bool can_share_port(const Section *section, const Section *other, GError **error)
{
    static const char *const of_the_port[] = {"tls_certificate", "tls_key", "idle_timeout", "max_connections", NULL};
    if (same_text(section, other, "path"))
        return section_fail(section, "path", error, "[inbox %s] has the same listen and path; give each its own",
                            other->name);
    for (const char *const *key = of_the_port; *key; key++) {
        int64_t number = section_number(section, *key);
        if (number ? number != section_number(other, *key) : !same_text(section, other, *key))
            return section_fail(section, *key, error, "[inbox %s] has the same listen and another %s; make them agree",
                                other->name, *key);
    }
    return true;
}

/* A plugin checks one section at a time, so it would notice a clash only when the first to start had won. */
static bool check_own_address(const Setup *setup, const Section *section, GError **error)
{
    for (unsigned i = 0; section_find(section, "listen") && i < setup->inboxes->len; i++) {
        const Section *other = ((const Binding *)setup->inboxes->pdata[i])->section;
        if (other != section && same_text(section, other, "listen") && !can_share_port(section, other, error))
            return false;
    }
    return true;
}

static bool add_inbox(Setup *setup, Section *section, GError **error)
{
    if (g_strcmp0(section_text(section, "plugin"), "none") == 0)
        return section_check_complete(section, error);
    return add_binding(setup->inboxes, binding_for_inbox(setup->config, section, error)) &&
           check_own_address(setup, section, error);
}

Setup *setup_load(const char *path, GError **error)
{
    Config *config = config_load(path, error);
    if (!config)
        return NULL;
    g_autoptr(Setup) setup = g_new(Setup, 1);
    *setup =
        (Setup){config, g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free), NULL, NULL};
    bool valid = connect_check_url(config->database, error) && monitor_check(config->daemon, error);
    for (unsigned i = 0; valid && i < config->transports->len; i++)
        valid = add_binding(setup->transports, binding_for_transport(config, config->transports->pdata[i], error));
    for (unsigned i = 0; valid && i < config->inboxes->len; i++)
        valid = add_inbox(setup, config->inboxes->pdata[i], error);
    if (valid && !config->transports->len && !config->inboxes->len)
        valid = fail(error, ERROR_USAGE, "%s: nothing to do; add a [transport NAME] or an [inbox NAME] section", path);
    return valid ? g_steal_pointer(&setup) : NULL;
}

static bool writes_json_records(const Section *transport)
{
    return g_str_equal(section_text(transport, "format"), "debezium") &&
           (!g_str_equal(section_text(transport, "key_converter"), "string") ||
            g_str_equal(section_text(transport, "value_converter"), "json-schema"));
}

/* The spool does not record which table an event came from. */
static bool share_forms(const Setup *setup, const GPtrArray *captures, Outbox *spool, GError **error)
{
    for (unsigned i = 0; i < captures->len; i++) {
        const Mapping *mapping = ((const Capture *)captures->pdata[i])->mapping;
        bool differs = i > 0 && !column_forms_equal(spool->forms, mapping_forms(mapping));
        for (unsigned t = 0; differs && t < setup->transports->len; t++) {
            if (writes_json_records(((const Binding *)setup->transports->pdata[t])->section))
                return section_fail(mapping->table->section, NULL, error,
                                    "with Debezium's JSON converters, captured tables must agree in the type and "
                                    "nullability of key and payload; set `capture = poll` for this one");
        }
        spool->forms = mapping_forms(mapping);
        spool->has_retry_columns |= mapping->sql.due_at != NULL;
    }
    return true;
}

/* The layouts come first, so that a migration between the two steps makes them differ from what the reads will see. */
static GPtrArray *resolve_with_layouts(Db *db, const Config *config, GError **error)
{
    g_autoptr(GPtrArray) before = outboxes_resolve(db, config, error);
    if (!before || !grants_check(db, ROLE_RELAY, NULL, before, error))
        return NULL;
    for (unsigned i = 1; i < before->len; i++) {
        Outbox *outbox = before->pdata[i];
        if (!continuity_read_layout(db, outbox, &outbox->layout, error))
            return NULL;
    }
    GPtrArray *outboxes = before->len > 1 ? outboxes_resolve(db, config, error) : g_ptr_array_ref(before);
    for (unsigned i = 1; outboxes && i < outboxes->len; i++)
        ((Outbox *)outboxes->pdata[i])->layout = ((Outbox *)before->pdata[i])->layout;
    return outboxes;
}

bool setup_resolve(Setup *setup, Db *db, GError **error)
{
    g_autoptr(GPtrArray) outboxes = resolve_with_layouts(db, setup->config, error);
    if (!outboxes)
        return false;
    g_autoptr(GPtrArray) adoptions = adoptions_resolve(db, setup->config, error);
    if (!adoptions || !adoptions_rehearse(db, adoptions, error))
        return false;
    g_autoptr(GPtrArray) captures = captures_resolve(db, setup->config, error);
    if (!captures || !captures_check(db, captures, error) || !share_forms(setup, captures, outboxes->pdata[0], error))
        return false;
    setup->captures = g_steal_pointer(&captures);
    setup->outboxes = g_steal_pointer(&outboxes);
    return true;
}

Setup *setup_copy_unresolved(const Setup *setup)
{
    Setup *copy = g_new(Setup, 1);
    *copy = (Setup){config_ref(setup->config), g_ptr_array_ref(setup->transports), g_ptr_array_ref(setup->inboxes),
                    NULL, NULL};
    return copy;
}

bool setup_has_same_outboxes(const Setup *setup, const Setup *copy)
{
    for (unsigned i = 0; i < setup->outboxes->len; i++) {
        if (!outbox_equal(setup->outboxes->pdata[i], copy->outboxes->pdata[i]))
            return false;
    }
    return true;
}

void setup_free(Setup *setup)
{
    g_clear_pointer(&setup->captures, g_ptr_array_unref);
    g_clear_pointer(&setup->outboxes, g_ptr_array_unref);
    g_ptr_array_unref(setup->inboxes);
    g_ptr_array_unref(setup->transports);
    config_unref(setup->config);
    g_free(setup);
}
