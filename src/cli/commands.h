#pragma once

#include "cli/cli.h"

bool command_capture_remove(Cli *cli, GError **error);
bool command_check(Cli *cli, GError **error);
bool command_dlq_discard(Cli *cli, GError **error);
bool command_dlq_list(Cli *cli, GError **error);
bool command_dlq_replay(Cli *cli, GError **error);
bool command_erase(Cli *cli, GError **error);
bool command_history(Cli *cli, GError **error);
bool command_init(Cli *cli, GError **error);
bool command_list(Cli *cli, GError **error);
bool command_pause(Cli *cli, GError **error);
bool command_plugin_test(Cli *cli, GError **error);
bool command_resend(Cli *cli, GError **error);
bool command_resume(Cli *cli, GError **error);
bool command_retry_now(Cli *cli, GError **error);
bool command_run(Cli *cli, GError **error);
bool command_show(Cli *cli, GError **error);
bool command_skip(Cli *cli, GError **error);
bool command_status(Cli *cli, GError **error);
