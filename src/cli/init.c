#include "base/text.h"
#include "cli/capture.h"
#include "cli/commands.h"
#include "store/grants.h"
#include "store/preparation.h"
#include "store/schema.h"
#include "store/sql_text.h"

#include <stdio.h>

typedef struct {
    gboolean print, yes;
    char *url;
    char **writers, **workers, **relays;
} InitOptions;

static void init_options_clear(InitOptions *options)
{
    g_free(options->url);
    g_strfreev(options->writers);
    g_strfreev(options->workers);
    g_strfreev(options->relays);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InitOptions, init_options_clear)

static void append_grants(GString *sql, const InitOptions *options, const GPtrArray *outboxes)
{
    for (char **role = options->writers; role && *role; role++)
        grants_append_sql(sql, ROLE_WRITER, *role, outboxes);
    for (char **role = options->workers; role && *role; role++)
        grants_append_sql(sql, ROLE_WORKER, *role, outboxes);
    for (char **role = options->relays; role && *role; role++)
        grants_append_sql(sql, ROLE_RELAY, *role, outboxes);
}

/* What there is to do for adopted tables. */
typedef struct {
    Preparation *preparation;
    GPtrArray *outboxes; /* As they will be. */
} Plan;

static void plan_clear(Plan *plan)
{
    g_clear_pointer(&plan->preparation, preparation_free);
    g_clear_pointer(&plan->outboxes, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

static bool make_plan(Cli *cli, Plan *plan, GError **error)
{
    g_autoptr(GPtrArray) adoptions = adoptions_resolve(cli->db, cli->config, error);
    if (!adoptions || !adoptions_rehearse(cli->db, adoptions, error))
        return false;
    plan->outboxes = outboxes_new(adoptions);
    plan->preparation = preparation_plan(cli->db, adoptions, error);
    return plan->preparation != NULL;
}

static void append_notice(GString *out, const Plan *plan, const char *prefix)
{
    g_auto(GStrv) lines = g_strsplit(plan->preparation->notice->str, "\n", -1);
    for (char **line = lines; *line; line++) {
        if (!**line)
            continue;
        text_append_printable(g_string_append(out, prefix), *line);
        g_string_append_c(out, '\n');
    }
}

static void append_preparation(GString *sql, const Plan *plan)
{
    const GPtrArray *steps = plan->preparation->steps;
    append_notice(sql, plan, "-- ");
    if (steps->len)
        g_string_append(sql, "-- Run the following statements one by one, outside any transaction.\n");
    for (unsigned i = 0; i < steps->len; i++)
        g_string_append_printf(sql, "%s;\n\n", (const char *)steps->pdata[i]);
}

static bool get_consent(const Plan *plan, const InitOptions *options, GError **error)
{
    if (!plan->preparation->steps->len)
        return true;
    g_autoptr(GString) notice = g_string_new(NULL);
    append_notice(notice, plan, "");
    (void)fputs(notice->str, stdout);
    (void)fflush(stdout);
    return cli_confirm("Alter the application's table?", options->yes, error);
}

/* Two index builds on one table deadlock. The steps run outside any transaction, so another connection holds the lock.
 * It is not waited for: a build waits for older statements, and would wait for that one. */
static bool take_turn(Db *holder, GError **error)
{
    for (;;) {
        if (!db_begin(holder, error))
            return false;
        g_autoptr(PGresult) taken = db_ask(holder, "SELECT pg_try_advisory_xact_lock(1869968482, 4)", error);
        if (!taken || result_bool(taken, 0, 0))
            return taken != NULL;
        if (!db_commit(holder, error))
            return false;
        g_usleep(200 * MILLISECOND);
    }
}

/* Plans afresh, because another `init` may have done the work. */
static bool run_steps(Cli *cli, const char *url, GError **error)
{
    g_autoptr(Db) holder = db_new(cli->config, (DbOptions){.purpose = "init", .url = url});
    g_auto(Plan) plan = {0};
    if (!take_turn(holder, error) || !make_plan(cli, &plan, error))
        return false;
    const GPtrArray *steps = plan.preparation->steps;
    for (unsigned i = 0; i < steps->len; i++) {
        if (!db_run_outside_transaction(cli->db, steps->pdata[i], error))
            return false;
    }
    return true;
}

static bool prepare_tables(Cli *cli, const InitOptions *options, const Plan *plan, GError **error)
{
    if (plan->preparation->steps->len && !run_steps(cli, options->url, error))
        return false;
    g_autoptr(GPtrArray) prepared = outboxes_resolve(cli->db, cli->config, error);
    for (unsigned i = 1; prepared && i < prepared->len; i++) {
        const Outbox *outbox = prepared->pdata[i];
        printf("[outbox %s]: %s is ready.\n", outbox->name, outbox->table);
    }
    return prepared != NULL;
}

/* Where a role may use a table but not grant that, PostgreSQL only warns. */
static bool check_granted(Cli *cli, RoleKind kind, char *const *roles, const Plan *plan, GError **error)
{
    for (; roles && *roles; roles++) {
        if (!grants_check(cli->db, kind, *roles, plan->outboxes, error))
            return false;
    }
    return true;
}

static bool grant(Cli *cli, const InitOptions *options, const Plan *plan, GError **error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    append_grants(sql, options, plan->outboxes);
    return schema_begin_change(cli->db, error) && db_script(cli->db, sql->str, error) &&
           check_granted(cli, ROLE_WRITER, options->writers, plan, error) &&
           check_granted(cli, ROLE_WORKER, options->workers, plan, error) &&
           check_granted(cli, ROLE_RELAY, options->relays, plan, error) && db_commit(cli->db, error);
}

static bool print_sql(Cli *cli, const InitOptions *options, const Plan *plan, GError **error)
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
    append_preparation(sql, plan);
    append_grants(sql, options, plan->outboxes);
    if (!cause && !capture_append_init_sql(cli, options->relays, sql, error))
        return false;
    if (sql->len)
        printf("-- Names below are PostgreSQL's own, and waits are not cut short. The last statement undoes "
               "this.\n%s\n%s\n%s",
               sql_session_begin, sql->str, sql_session_end);
    return true;
}

static bool install_schema(Cli *cli, GError **error)
{
    if (!schema_begin_change(cli->db, error))
        return false;
    int version = schema_installed_version(cli->db, error);
    if (version < 0)
        return false;
    g_autoptr(GString) sql = g_string_new(NULL);
    schema_append_migrations(sql, version);
    if (!db_script(cli->db, sql->str, error) || !db_commit(cli->db, error))
        return false;
    printf(version < SCHEMA_VERSION ? "The outboxd schema is now at version %d.\n"
                                    : "The outboxd schema is up to date, at version %d.\n",
           MAX(version, SCHEMA_VERSION));
    return true;
}

static bool install(Cli *cli, const InitOptions *options, const Plan *plan, GError **error)
{
    return get_consent(plan, options, error) && install_schema(cli, error) &&
           prepare_tables(cli, options, plan, error) && grant(cli, options, plan, error) &&
           capture_init(cli, options->url, options->relays, error) && mappings_record(cli->db, cli->config, error);
}

bool command_init(Cli *cli, GError **error)
{
    g_auto(InitOptions) options = {0};
    const GOptionEntry entries[] = {
        {"print", 0, 0, G_OPTION_ARG_NONE, &options.print, "Only print the SQL, for a migration tool", NULL},
        {"yes", 'y', 0, G_OPTION_ARG_NONE, &options.yes, "Alter adopted tables without asking", NULL},
        {"url", 0, 0, G_OPTION_ARG_FILENAME, &options.url, "Connect as another role, such as the owner", "URL"},
        {"writer", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.writers, "Let a role publish events", "ROLE"},
        {"worker", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.workers, "Let a role take inbox messages", "ROLE"},
        {"relay", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.relays, "Grant what a relay needs", "ROLE"},
        {0}};
    if (!cli_parse(cli, entries, error) || !cli_open(cli, options.url, error))
        return false;
    g_autoptr(GError) cause = NULL;
    g_auto(Plan) plan = {0};
    if (make_plan(cli, &plan, &cause) && (options.print ? print_sql : install)(cli, &options, &plan, &cause))
        return true;
    /* The usual remedy, to have `init` grant it, is none here. */
    if (error_is(cause, ERROR_DENIED))
        return fail(error, ERROR_DENIED, "%.*s; run `outboxd init --url URL --relay ROLE` with the URL of the owner",
                    (int)strcspn(cause->message, ";"), cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
