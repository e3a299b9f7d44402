#include "cli/capture.h"
#include "cli/commands.h"
#include "store/grants.h"
#include "store/schema.h"

#include <stdio.h>

typedef struct {
    gboolean print, yes;
    char *url;
    char **writers, **relays;
} InitOptions;

static void init_options_clear(InitOptions *options)
{
    g_free(options->url);
    g_strfreev(options->writers);
    g_strfreev(options->relays);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InitOptions, init_options_clear)

static void append_grants(GString *sql, const InitOptions *options, const GPtrArray *outboxes)
{
    for (char **role = options->writers; role && *role; role++)
        grants_append_sql(sql, ROLE_WRITER, *role, outboxes);
    for (char **role = options->relays; role && *role; role++)
        grants_append_sql(sql, ROLE_RELAY, *role, outboxes);
}

static bool print_sql(Cli *cli, const InitOptions *options, GError **error)
{
    g_autoptr(GError) cause = NULL;
    int version = schema_installed_version(cli->db, &cause);
    if (error_is(cause, ERROR_UNREACHABLE)) {
        (void)fprintf(stderr, "outboxd: %s\noutboxd: this is the SQL for a database with no outboxd schema\n",
                      cause->message);
    } else if (cause) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_autoptr(GString) sql = g_string_new(NULL);
    schema_append_migrations(sql, version);
    append_grants(sql, options, NULL);
    if (!cause && !capture_append_init_sql(cli, options->relays, sql, error))
        return false;
    (void)fputs(sql->str, stdout);
    return true;
}

static bool install(Cli *cli, const InitOptions *options, GError **error)
{
    /* Several relays may run `init` as they start. */
    if (!db_begin(cli->db, error) || !db_script(cli->db, "SELECT pg_advisory_xact_lock(1869968482, 3)", error))
        return false;
    int version = schema_installed_version(cli->db, error);
    if (version < 0)
        return false;
    g_autoptr(GString) sql = g_string_new(NULL);
    schema_append_migrations(sql, version);
    append_grants(sql, options, NULL);
    if (!db_script(cli->db, sql->str, error) || !db_commit(cli->db, error))
        return false;
    printf(version < SCHEMA_VERSION ? "The outboxd schema is now at version %d.\n"
                                    : "The outboxd schema is up to date, at version %d.\n",
           MAX(version, SCHEMA_VERSION));
    return capture_init(cli, options->url, options->relays, error);
}

bool command_init(Cli *cli, GError **error)
{
    g_auto(InitOptions) options = {0};
    const GOptionEntry entries[] = {
        {"print", 0, 0, G_OPTION_ARG_NONE, &options.print, "Only print the SQL, for a migration tool", NULL},
        {"yes", 'y', 0, G_OPTION_ARG_NONE, &options.yes, "Alter adopted tables without asking", NULL},
        {"url", 0, 0, G_OPTION_ARG_FILENAME, &options.url, "Connect as another role, such as the owner", "URL"},
        {"writer", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.writers, "Grant what an application needs", "ROLE"},
        {"relay", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.relays, "Grant what a relay needs", "ROLE"},
        {0}};
    if (!cli_parse(cli, entries, error) || !cli_open(cli, options.url, error))
        return false;
    g_autoptr(GError) cause = NULL;
    if ((options.print ? print_sql : install)(cli, &options, &cause))
        return true;
    /* The usual remedy, to have `init` grant it, is none here. */
    if (error_is(cause, ERROR_DENIED))
        return fail(error, ERROR_DENIED, "%.*s; run `outboxd init --url URL --relay ROLE` with the URL of the owner",
                    (int)strcspn(cause->message, ";"), cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
