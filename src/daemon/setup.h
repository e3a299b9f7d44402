/* All that a relay runs from: a configuration, its plugins, and the tables that it names. */
#pragma once

#include "host/binding.h"
#include "store/capture.h"
#include "store/outbox.h"

typedef struct {
    Config *config;
    GPtrArray *transports; /* Of Binding, in the order of config->transports. */
    GPtrArray *inboxes;    /* Of Binding; none for `plugin = none`. */
    GPtrArray *outboxes;   /* Of Outbox; NULL until resolved. */
    GPtrArray *captures;   /* Of Capture; likewise. */
} Setup;

/* Everything that can be checked without a network. */
Setup *setup_load(const char *path, GError **error);
/* Blocks. Checks the schema, the tables and the grants. */
bool setup_resolve(Setup *setup, Db *db, GError **error);
/* The same configuration and plugins, to be resolved again after a migration. */
Setup *setup_copy_unresolved(const Setup *setup);
/* Both are resolved. */
bool setup_has_same_outboxes(const Setup *setup, const Setup *copy);
void setup_free(Setup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Setup, setup_free)
