/* Makes every destination unreachable, whatever client library a plugin uses. */
#pragma once

#include "base/error.h"

/* From now on, each IPv4 or IPv6 connect() of this thread, and of those that it starts, is refused. */
bool network_cut(GError **error);
int network_refusals(void);
