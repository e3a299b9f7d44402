#include "cli/cli.h"

#include "store/connect.h"

#include <stdio.h>
#include <unistd.h>

bool cli_parse(Cli *cli, const GOptionEntry *options, GError **error)
{
    const Command *command = cli->command;
    char *config_path = NULL;
    const GOptionEntry common[] = {
        {"config", 'c', 0, G_OPTION_ARG_FILENAME, &config_path, "The ini file (" DEFAULT_CONFIG_PATH ")", "FILE"},
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &cli->arguments, NULL, command->synopsis},
        {0}};
    g_autofree char *program = g_strconcat("outboxd ", command->name, NULL);
    g_set_prgname(program);
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, command->summary);
    if (options)
        g_option_context_add_main_entries(context, options, NULL);
    g_option_context_add_main_entries(context, common, NULL);
    g_autoptr(GError) cause = NULL;
    if (!g_option_context_parse_strv(context, &cli->words, &cause))
        return fail(error, ERROR_USAGE, "%s; see `%s --help`", cause->message, program);
    if (config_path) {
        g_free(cli->config_path);
        cli->config_path = config_path;
    }
    if (!cli->arguments)
        cli->arguments = g_new0(char *, 1);
    return command->synopsis || !cli->arguments[0] ||
           fail(error, ERROR_USAGE, "`%s` takes no arguments; see `%s --help`", program, program);
}

bool cli_open(Cli *cli, const char *url, GError **error)
{
    if (!(cli->config = config_load(cli->config_path, error)) || !connect_check_url(cli->config->database, error))
        return false;
    cli->db =
        db_new(cli->config, (DbOptions){.purpose = cli->command->name, .url = url, .lock_timeout = cli->lock_timeout});
    return true;
}

bool cli_open_desk(Cli *cli, GError **error)
{
    if (!cli_open(cli, NULL, error))
        return false;
    const char *user = g_getenv("SUDO_USER");
    g_autofree char *actor = g_strdup_printf("%s@%s", user ? user : g_get_user_name(), g_get_host_name());
    cli->desk = (Desk){cli->db, cli->config, outboxes_resolve(cli->db, cli->config, error), g_str_to_ascii(actor, "C")};
    return cli->desk.outboxes != NULL;
}

bool cli_confirm(const char *question, bool yes, GError **error)
{
    if (yes)
        return true;
    if (!isatty(STDIN_FILENO))
        return fail(error, ERROR_USAGE, "%s Nothing was changed; add --yes to go ahead", question);
    (void)fprintf(stderr, "%s [y/N] ", question);
    char answer[16];
    return (fgets(answer, sizeof answer, stdin) && g_ascii_tolower(*answer) == 'y') ||
           fail(error, ERROR_FAILED, "nothing was changed");
}

void cli_clear(Cli *cli)
{
    g_clear_pointer(&cli->desk.outboxes, g_ptr_array_unref);
    g_free(cli->desk.actor);
    g_clear_pointer(&cli->db, db_free);
    g_clear_pointer(&cli->config, config_unref);
    g_strfreev(cli->arguments);
    g_strfreev(cli->words);
    g_free(cli->config_path);
}
