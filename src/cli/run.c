#include "cli/commands.h"
#include "daemon/relay.h"

#include <signal.h>

bool command_run(Cli *cli, GError **error)
{
    gboolean drain = false;
    const GOptionEntry options[] = {
        {"drain", 0, 0, G_OPTION_ARG_NONE, &drain, "Exit when no work is left: 0 if the outbox is empty, else 1", NULL},
        {0}};
    Setup *setup = cli_parse(cli, options, error) ? setup_load(cli->config_path, error) : NULL;
    if (!setup)
        return false;
    /* Both are errors of one write, which its caller reports. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    cli->exit_status = relay_run(setup, drain);
    return true;
}
