/* Loading plugins. They stay loaded: client libraries leave threads and exit handlers behind. */
#pragma once

#include "base/error.h"

#include <outboxd/plugin.h>

typedef struct outboxd_plugin Plugin;

/* `name` is a path if it has a slash or ends in .so, and is otherwise looked up in `directory`. `*plugin` gets a copy
 * of the descriptor, in which whatever an older plugin lacks is zero. */
bool plugin_load(const char *name, const char *directory, Plugin *plugin, GError **error);
