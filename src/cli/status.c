#include "store/status.h"
#include "cli/commands.h"
#include "cli/diagnosis.h"
#include "cli/output.h"

#include <stdio.h>
#include <unistd.h>

#define WATCH_INTERVAL (2 * SECOND)
#define LONGEST_LOCK_WAIT (2 * SECOND)

/* A table for each of these members of the status, which are lists, or objects by name. */
static const struct {
    const char *member;
    size_t fewest_rows;
    Column columns[MOST_COLUMNS];
} tables[] = {
    /* clang-format off */
    {"transports", 1, {{"TRANSPORT", "name"}, {"BREAKER", "breaker"}, {"PAUSED", "paused"}, {"PENDING", "pending"},
                       {"OLDEST", "oldest_pending_seconds"}, {"HELD", "held"}, {"DEAD", "dead_letters"},
                       {"EVENTS/S", "delivered_per_second"}, {"EMPTY IN", "seconds_to_empty"}}},
    {"outboxes", 2, {{"OUTBOX", "name"}, {"TABLE", "table"}, {"PENDING", "pending"},
                     {"OLDEST", "oldest_pending_seconds"}, {"HELD", "held"}, {"DEAD", "dead_letters"},
                     {"UNROUTED", "unrouted"}}},
    {"captures", 1, {{"CAPTURE", "name"}, {"TABLE", "source"}, {"SLOT", "slot"}, {"STREAMING", "streaming"},
                     {"LAG BYTES", "lag_bytes"}, {"RETAINED BYTES", "retained_bytes"}}},
    {"inboxes", 1, {{"INBOX", "name"}, {"PENDING", "pending"}, {"OLDEST", "oldest_pending_seconds"},
                    {"QUARANTINED", "quarantined"}, {"RECEIVED", "received"}, {"DUPLICATES", "duplicates"},
                    {"REFUSED", "refused"}, {"RECEIVERS", "receivers"}, {"LAG", "lag"}}},
    {"relays", 1, {{"RELAY", "name"}, {"VERSION", "version"}, {"LANES", "lanes"}, {"UP", "up_seconds"}}},
    /* clang-format on */
};

static json_t *rows_of(json_t *member)
{
    json_t *rows = json_array(), *row;
    json_array_extend(rows, member);
    const char *name;
    json_object_foreach (member, name, row) {
        json_t *named = json_copy(row);
        json_object_set_new(named, "name", json_string(name));
        json_array_append_new(rows, named);
    }
    return rows;
}

static void print_status(const json_t *status)
{
    g_autofree char *oldest = member_for_people(status, "oldest_pending_seconds");
    print_line("%lld pending (oldest %s), %lld held, %lld unrouted, %lld dead letter%s",
               member_count(status, "pending"), oldest, member_count(status, "held"), member_count(status, "unrouted"),
               member_count(status, "dead_letters"), plural(member_count(status, "dead_letters")));
    if (member_is_true(status, "estimated"))
        puts("With this many events, all counts but that of dead letters are estimated.");
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_autoptr(json_t) rows = rows_of(json_object_get(status, tables[i].member));
        if (json_array_size(rows) < tables[i].fewest_rows)
            continue;
        putchar('\n');
        listing_add(&(Listing){.columns = tables[i].columns}, rows);
    }
    putchar('\n');
    const json_t *problems = json_object_get(status, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        bool is_urgent = member_is_true(problem, "needs_person");
        print_labelled(is_urgent ? COLOUR_RED : COLOUR_YELLOW, is_urgent ? "problem:" : "note:   ", "%s",
                       member_text(problem, "what"));
        print_line("         %s", member_text(problem, "remedy"));
    }
    if (json_array_size(problems) == 0)
        print_labelled(COLOUR_GREEN, "ok:", "nothing is stuck.");
}

static json_t *examine(const Cli *cli, GError **error)
{
    json_t *status = status_read(&cli->desk, error);
    if (status)
        diagnose(&cli->desk, status);
    else
        status_blame_locks(cli->db, error);
    return status;
}

/* Ends with a signal, or when nobody reads. It outlasts the database's absence. */
static void watch(const Cli *cli, bool as_json)
{
    for (; fflush(stdout) == 0; g_usleep(WATCH_INTERVAL)) {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_t) status = examine(cli, &error);
        if (as_json) {
            g_autoptr(json_t) failure = error ? json_pack("{ss}", "error", error->message) : NULL;
            json_dumpf(status ? status : failure, stdout, JSON_REAL_PRECISION(12));
        } else {
            (void)fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "", stdout);
            if (status)
                print_status(status);
            else
                print_labelled(COLOUR_RED, "problem:", "%s", error->message);
        }
        putchar('\n');
        (void)fflush(stdout);
    }
}

bool command_status(Cli *cli, GError **error)
{
    gboolean as_json = false, watches = false, checks = false;
    const GOptionEntry options[] = {
        JSON_OPTION(&as_json),
        {"watch", 'w', 0, G_OPTION_ARG_NONE, &watches, "Repeat every two seconds; with --json, a line each", NULL},
        {"check", 0, 0, G_OPTION_ARG_NONE, &checks, "Exit with 1 if a person is needed", NULL},
        {0}};
    if (!cli_parse(cli, options, error))
        return false;
    if (watches && checks)
        return fail(error, ERROR_USAGE, "--watch never ends, so --check has no exit status to set; give one of them");
    cli->lock_timeout = LONGEST_LOCK_WAIT;
    if (!cli_open_desk(cli, error)) {
        status_blame_locks(cli->db, error);
        return false;
    }
    if (watches) {
        watch(cli, as_json);
        return true;
    }
    g_autoptr(json_t) status = examine(cli, error);
    if (!status)
        return false;
    (as_json ? print_json : print_status)(status);
    cli->exit_status = checks && member_is_true(status, "needs_person");
    return true;
}
