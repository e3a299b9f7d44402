/* The variables behind ${NAME}: the process's own, and those of the file `environment` beside the ini file.
 *
 * systemd reads that file once, as it starts the service. We read it too, so that commands in a shell get its secrets
 * and a reload gets their new values. The process's own value wins, until the file's value changes. */
#pragma once

#include "config/section.h"

/* Reads the file, if there is one. The first call adds to the process's environment what that lacks, for libpq and
 * libcurl, so it must come before any thread. A later one fails if a change to the file cannot take effect.
 * `sections` are those of the ini files. */
bool environment_load(const char *ini_path, const GPtrArray *sections, GError **error);

/* From any thread. The value, to g_free(); or NULL, with an error that says where to set it. */
char *environment_get(const char *name, GError **error);
