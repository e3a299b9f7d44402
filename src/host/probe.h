#pragma once

#include "host/binding.h"

/* Whether the plugin can test its destination or source at all. */
bool binding_can_probe(const Binding *binding);
/* Blocks. Opens the plugin, has it test what it can, and closes it. Nothing is sent or received. */
bool binding_probe(const Binding *binding, GError **error);
