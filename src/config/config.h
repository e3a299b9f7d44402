/* The whole configuration: the file, then conf.d beside it. The keys of plugins are left to host/plugin.h, so that
 * commands which only need the database work without the plugins and their secrets. */
#pragma once

#include "config/section.h"
#include "core/policy.h"

#define DEFAULT_CONFIG_PATH "/etc/outboxd/outboxd.ini"

typedef struct {
    Section *section;
    GStrv topics;  /* Globs, with * and ? */
    Policy policy; /* All but what the plugin's traits decide. */
} TransportConfig;

typedef struct {
    char *path;
    Section *daemon, *database; /* Never NULL. */
    GPtrArray *transports;      /* Of TransportConfig, in routing order. */
    GPtrArray *outboxes;        /* Of Section. */
    GPtrArray *inboxes;         /* Of Section. */
    GPtrArray *sections;        /* Owns every Section. */
} Config;

Config *config_load(const char *path, GError **error);
/* Takes `sections`, as from config_sections_new. */
Config *config_from_sections(const char *path, GPtrArray *sections, GError **error);
GPtrArray *config_sections_new(void);

/* Reference counted, since workers may outlive a reload. */
Config *config_ref(Config *config);
void config_unref(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_unref)

/* The transport of that name, or NULL. */
const TransportConfig *config_transport(const Config *config, const char *name);
