/* The syntax of an ini file, as people really save it. Knows no section or key by name. */
#pragma once

#include "config/section.h"

/* Append a Section to `sections` for each in the file, in order. `path` names the text in errors. */
bool ini_file_read(const char *path, GPtrArray *sections, GError **error);
bool ini_file_parse(const char *path, const char *text, size_t size, GPtrArray *sections, GError **error);
