/* `outboxd check`. A bad file ends it at once; after that, it goes on past a fault, to show them all. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/diagnosis.h"
#include "cli/output.h"
#include "daemon/setup.h"
#include "host/probe.h"
#include "store/continuity.h"
#include "store/status.h"

#include <signal.h>
#include <stdio.h>

#define print_ok(...) print_labelled(COLOUR_GREEN, "ok:   ", __VA_ARGS__)
#define print_note(...) print_labelled(COLOUR_YELLOW, "note: ", __VA_ARGS__)

typedef struct {
    Setup *setup;
    Db *db;
    int faults;
    bool is_misconfigured;
} Checkup;

static void print_fault(Checkup *checkup, const GError *error)
{
    print_labelled(COLOUR_RED, "fault:", "%s", error->message);
    checkup->faults++;
}

static void describe_file(const Setup *setup)
{
    print_ok("%s is valid", setup->config->path);
    for (unsigned i = 0; i < setup->transports->len; i++) {
        const Binding *binding = setup->transports->pdata[i];
        print_ok("[transport %s] sends %s through the %s plugin", binding->section->name,
                 section_text(binding->section, "topics"), binding->plugin.name);
    }
    for (unsigned i = 0; i < setup->inboxes->len; i++) {
        const Binding *binding = setup->inboxes->pdata[i];
        print_ok("[inbox %s] receives through the %s plugin", binding->section->name, binding->plugin.name);
    }
}

static bool check_server(Checkup *checkup, GError **error)
{
    g_autoptr(PGresult) row =
        db_query(checkup->db,
                 "SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), "
                 "current_user, current_setting('fsync')::boolean, "
                 "current_setting('autovacuum')::boolean",
                 NULL, error);
    if (!row)
        return false;
    print_ok("PostgreSQL %s, database %s, role %s", result_text(row, 0, 0), result_text(row, 0, 1),
             result_text(row, 0, 2));
    if (!result_bool(row, 0, 3))
        print_note("fsync is off, so a power cut can lose committed events; turn it on in postgresql.conf");
    if (!result_bool(row, 0, 4))
        print_note("autovacuum is off, so delivered rows pile up and slow the relay; turn it on in postgresql.conf");
    return true;
}

static bool check_tables(Checkup *checkup, GError **error)
{
    const Setup *setup = checkup->setup;
    if (!setup_resolve(checkup->setup, checkup->db, error))
        return false;
    print_ok("the schema and the tables are ready, and the role has the grants that a relay needs");
    g_autoptr(PGresult) timeline = db_query(checkup->db, "SELECT outboxd.current_timeline()", NULL, error);
    if (!timeline)
        return false;
    if (!result_text(timeline, 0, 0))
        print_note(
            "the server does not tell its WAL position, so a failover or a point-in-time restore goes unnoticed; "
            "after one that lost commits, run SELECT outboxd.assume_restored()");
    g_autoptr(GString) text = g_string_new(NULL);
    for (unsigned i = 0; i < setup->outboxes->len; i++)
        outbox_describe(setup->outboxes->pdata[i], text);
    for (unsigned i = 0; i < setup->captures->len; i++)
        capture_describe(setup->captures->pdata[i], text);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text->str), "\n", 0);
    for (char **line = lines; *line; line++)
        print_line("       %s", *line);
    return true;
}

static bool check_continuity(Checkup *checkup, GError **error)
{
    const GPtrArray *outboxes = checkup->setup->outboxes;
    for (unsigned i = 0; i < outboxes->len; i++) {
        if (!continuity_check_former_tables(checkup->db, outboxes->pdata[i], error) ||
            !continuity_check_numbers(checkup->db, outboxes->pdata[i], true, &(bool){false}, error))
            return false;
    }
    return true;
}

/* Of what `status` would say, the things that this file could mend. */
static bool check_contents(Checkup *checkup, GError **error)
{
    static const char *const kinds[] = {"unrouted", "old_dead_letters", "not_reloaded", NULL};
    Desk desk = {checkup->db, checkup->setup->config, checkup->setup->outboxes, NULL};
    g_autoptr(json_t) status = status_read(&desk, error);
    if (!status)
        return false;
    diagnose(&desk, status);
    json_t *problem;
    size_t i;
    json_array_foreach (json_object_get(status, "problems"), i, problem) {
        if (g_strv_contains(kinds, member_text(problem, "kind")))
            print_note("%s %s", member_text(problem, "what"), member_text(problem, "remedy"));
    }
    return true;
}

static void check_database(Checkup *checkup)
{
    /* Each needs those before it. */
    static bool (*const steps[])(Checkup *, GError **) = {
        check_server,
        check_tables,
        check_continuity,
        check_contents,
    };
    const Config *config = checkup->setup->config;
    g_autoptr(Db) db =
        db_new(checkup->setup->config,
               (DbOptions){.purpose = "check", .timeout = section_number(config->database, "timeout") * MILLISECOND});
    g_autoptr(GError) error = NULL;
    checkup->db = db;
    for (size_t i = 0; i < G_N_ELEMENTS(steps) && steps[i](checkup, &error); i++)
        (void)fflush(stdout);
    checkup->db = NULL;
    if (error)
        print_fault(checkup, error);
    checkup->is_misconfigured = error_is(error, ERROR_USAGE);
}

static void check_plugins(Checkup *checkup, const GPtrArray *bindings)
{
    for (unsigned i = 0; i < bindings->len; i++) {
        const Binding *binding = bindings->pdata[i];
        const Section *section = binding->section;
        g_autoptr(GError) error = NULL;
        (void)fflush(stdout);
        if (!binding_probe(binding, &error))
            print_fault(checkup, error);
        else if (binding_can_probe(binding))
            print_ok("[%s %s] passed its plugin's test", section->kind, section->name);
        else
            print_note("[%s %s] opens; its plugin has no further test", section->kind, section->name);
    }
}

bool command_check(Cli *cli, GError **error)
{
    gboolean offline = false;
    const GOptionEntry options[] = {
        {"offline", 0, 0, G_OPTION_ARG_NONE, &offline, "Only the file and the plugins; connect to nothing", NULL}, {0}};
    g_autoptr(Setup) setup = cli_parse(cli, options, error) ? setup_load(cli->config_path, error) : NULL;
    if (!setup)
        return false;
    describe_file(setup);
    if (offline)
        return true;
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(OUTBOXD_LOG_WARNING, false);
    Checkup checkup = {.setup = setup};
    check_database(&checkup);
    check_plugins(&checkup, setup->transports);
    check_plugins(&checkup, setup->inboxes);
    (void)fflush(stdout);
    return checkup.faults == 0 || fail(error, checkup.is_misconfigured ? ERROR_USAGE : ERROR_FAILED, "%d fault%s found",
                                       checkup.faults, plural(checkup.faults));
}
