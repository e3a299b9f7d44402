#include "base/text.h"
#include "cli/commands.h"

#include <locale.h>
#include <stdio.h>

/* Read by jemalloc. Events pass from thread to thread, so arenas of their own would only hold spare pages. */
__attribute__((visibility("default"))) const char *malloc_conf = "narenas:1";

static const Command commands[] = {
    {"init", NULL, "Create or upgrade the schema, and prepare adopted tables", command_init},
    {"check", NULL, "Check the file, plugins, database, grants and destinations", command_check},
    {"run", NULL, "Run the relay in the foreground", command_run},
    {"status", NULL, "Show the backlog, what is stuck, why, and what to do", command_status},
    {"list", NULL, "List the events that wait", command_list},
    {"show", "ID", "Show where an event is, and its last error", command_show},
    {"history", "[ID...]", "List kept deliveries, and what operators did", command_history},
    {"retry-now", "[ID...]", "End backoffs and the waits of breakers", command_retry_now},
    {"skip", "ID", "Make a waiting event a dead letter", command_skip},
    {"dlq list", "[ID...]", "List dead letters", command_dlq_list},
    {"dlq replay", "[ID...]", "Send dead letters again, as they are or corrected", command_dlq_replay},
    {"dlq discard", "[ID...]", "Give dead letters up, and let their keys go on", command_dlq_discard},
    {"capture remove", "NAME", "Drop the replication slot and publication of a captured outbox",
     command_capture_remove},
    {"pause", "NAME", "Stop one transport on every relay", command_pause},
    {"resume", "NAME", "Let a paused transport go on", command_resume},
    {"resend", "[ID...]", "Send kept, delivered events again, with their ids", command_resend},
    {"erase", NULL, "Remove one key's events and messages from outboxd's tables", command_erase},
    {"plugin-test", "FILE [KEY=VALUE...]", "Run a plugin through the rules of its interface; really sends events",
     command_plugin_test},
};

static void print_usage(FILE *out)
{
    (void)fputs("Usage: outboxd [-c FILE] COMMAND [OPTION...]\n\n"
                "Delivers the events of a PostgreSQL outbox to Kafka, RabbitMQ or HTTP.\n\nCommands:\n",
                out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        (void)fprintf(out, "  %-16s%s\n", commands[i].name, commands[i].summary);
    (void)fputs("\nOptions:\n"
                "  -c, --config FILE  The ini file (" DEFAULT_CONFIG_PATH ")\n"
                "  -h, --help         This text; after a command, that command's options\n"
                "  -V, --version      The version\n\n"
                "Exit status: 0 done, 1 failed, 2 bad usage or configuration.\n",
                out);
}

/* Sets the command, and the words from its last one on. */
static bool find_command(Cli *cli, char **words, GError **error)
{
    g_autofree char *two_words = g_strjoin(" ", words[0], words[1], NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        bool has_two = strchr(commands[i].name, ' ') != NULL;
        if (g_str_equal(commands[i].name, has_two ? two_words : words[0])) {
            cli->command = &commands[i];
            cli->words = g_strdupv(words + has_two);
            return true;
        }
        g_ptr_array_add(names, (char *)commands[i].name);
    }
    if (g_str_equal(words[0], "dlq"))
        return fail(error, ERROR_USAGE, "expected `dlq list`, `dlq replay` or `dlq discard`");
    return fail(error, ERROR_USAGE, "unknown command %s; the nearest known is `%s`; see `outboxd --help`", words[0],
                text_nearest(words[0], names));
}

static bool dispatch(Cli *cli, char ***words, GError **error)
{
    gboolean help = false, version = false;
    const GOptionEntry options[] = {{"config", 'c', 0, G_OPTION_ARG_FILENAME, &cli->config_path, NULL, NULL},
                                    {"help", 'h', 0, G_OPTION_ARG_NONE, &help, NULL, NULL},
                                    {"version", 'V', 0, G_OPTION_ARG_NONE, &version, NULL, NULL},
                                    {0}};
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, false);
    g_option_context_set_strict_posix(context, true);
    g_option_context_add_main_entries(context, options, NULL);
    g_autoptr(GError) cause = NULL;
    if (!g_option_context_parse_strv(context, words, &cause))
        return fail(error, ERROR_USAGE, "%s; see `outboxd --help`", cause->message);
    if (!cli->config_path)
        cli->config_path = g_strdup(DEFAULT_CONFIG_PATH);

    const char *name = (*words)[1];
    if (version) {
        puts(PACKAGE_STRING);
    } else if (help || g_strcmp0(name, "help") == 0) {
        print_usage(stdout);
    } else if (!name) {
        print_usage(stderr);
        cli->exit_status = 2;
    } else {
        return find_command(cli, *words + 1, error) && cli->command->run(cli, error);
    }
    return true;
}

int main(int count G_GNUC_UNUSED, char **arguments)
{
    /* Events and settings are UTF-8, whatever the environment says. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    g_auto(GStrv) words = g_strdupv(arguments);
    g_autoptr(GError) error = NULL;
    Cli cli = {0};
    if (dispatch(&cli, &words, &error) && (fflush(stdout) != 0 || ferror(stdout)))
        fail(&error, ERROR_FAILED, "cannot write to standard output");
    if (error) {
        g_autoptr(GString) line = g_string_new("outboxd: ");
        text_append_printable(line, error->message);
        (void)fprintf(stderr, "%s\n", line->str);
        cli.exit_status = error_is(error, ERROR_USAGE) ? 2 : 1;
    }
    cli_clear(&cli);
    return cli.exit_status;
}
