/* Which headers HTTP can carry, and who may set them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool header_name_is_valid(const char *name);
bool header_value_is_valid(const char *value, size_t size);

/* It frames the message or manages the connection, so only libcurl sets it. */
bool header_is_framing(const char *name);

/* We set it from the URL, the id or the signing secret, so no event may. */
bool header_is_reserved(const char *name);
