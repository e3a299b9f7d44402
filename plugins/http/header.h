/* Which headers HTTP can carry, and who may set them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool header_name_is_valid(const char *name);
bool header_value_is_valid(const char *value, size_t size);

/* It frames the message or manages the connection, so only libcurl sets it. */
bool header_is_framing(const char *name);

/* It says who is calling, where the request goes or which event it is, so no event may set it. */
bool header_is_privileged(const char *name);
