/* What other commands do for tables with `capture = logical`. */
#pragma once

#include "cli/cli.h"

/* For `init --print`. `relays` may be NULL. */
bool capture_append_init_sql(Cli *cli, char *const *relays, GString *sql, GError **error);
/* For `init`, once the schema is there: creates publications and slots. `url` is that of cli->db, or NULL. */
bool capture_init(Cli *cli, const char *url, char *const *relays, GError **error);
