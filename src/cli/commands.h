#pragma once

#include "cli/cli.h"

bool command_capture_remove(Cli *cli, GError **error);
bool command_dlq_discard(Cli *cli, GError **error);
bool command_dlq_list(Cli *cli, GError **error);
bool command_dlq_replay(Cli *cli, GError **error);
bool command_init(Cli *cli, GError **error);
bool command_plugin_test(Cli *cli, GError **error);
bool command_run(Cli *cli, GError **error);
bool command_status(Cli *cli, GError **error);
