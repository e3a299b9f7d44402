/* CloudEvents 1.0 in binary mode: attributes become headers, and the payload stays as it is. Protocols differ only in
 * the headers' prefix and encoding, which the plugin's traits give. */
#pragma once

#include "core/event.h"

void format_cloudevents(const outboxd_traits *traits, GPtrArray *events);
