#pragma once

#include "cli/cli.h"

bool command_init(Cli *cli, GError **error);
bool command_plugin_test(Cli *cli, GError **error);
bool command_run(Cli *cli, GError **error);
