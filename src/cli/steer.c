/* The commands that tell relays what to do: pause, resume, skip, retry-now, resend and erase. */
#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/output.h"
#include "store/orders.h"

static bool set_paused(Cli *cli, bool paused, GError **error)
{
    if (!cli_parse(cli, NULL, error))
        return false;
    if (g_strv_length(cli->arguments) != 1)
        return fail(error, ERROR_USAGE, "give the name of one transport: `outboxd %s NAME`", cli->command->name);
    const char *name = cli->arguments[0];
    bool changed;
    if (!cli_open_desk(cli, error) || !filters_check_transport(cli->config, name, error) ||
        !order_pause(&cli->desk, name, paused, &changed, error))
        return false;
    if (!changed)
        print_line("Transport %s was %s.", name, paused ? "paused already" : "not paused");
    else if (paused)
        print_line("Paused %s. Relays start no more sends after their next heartbeat, in about a second.", name);
    else
        print_line("Resumed %s.", name);
    return true;
}

bool command_pause(Cli *cli, GError **error)
{
    return set_paused(cli, true, error);
}

bool command_resume(Cli *cli, GError **error)
{
    return set_paused(cli, false, error);
}

bool command_skip(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    gboolean yes = false;
    const GOptionEntry options[] = {NEEDLESS_YES_OPTION(&yes), {0}};
    if (!filters_parse(cli, BY_OUTBOX, options, &selection, error) || !filters_require_one_id(cli, error) ||
        !order_skip(&cli->desk, &selection, error))
        return false;
    print_line("%s is now a dead letter, unless a send that was under way succeeds.", selection.ids[0]);
    print_line("`outboxd dlq discard %s` gives it up and lets its key go on.", selection.ids[0]);
    return true;
}

bool command_retry_now(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    int64_t count;
    if (!filters_parse(cli, BY_KEY | BY_TOPIC | BY_TRANSPORT, &(GOptionEntry){0}, &selection, error) ||
        !order_retry_now(&cli->desk, &selection, &count, error))
        return false;
    print_line("Ended the backoff of %lld event%s, and the waits of all breakers.", (long long)count, plural(count));
    return true;
}

bool command_resend(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    gboolean dry_run = false, yes = false;
    const GOptionEntry options[] = {DRY_RUN_OPTION(&dry_run), NEEDLESS_YES_OPTION(&yes), {0}};
    if (!filters_parse(cli, BY_KEY | BY_TOPIC | BY_TRANSPORT | BY_TIME, options, &selection, error))
        return false;
    if (!selection.since && !selection.newer_than_ms && !selection.ids)
        return fail(error, ERROR_USAGE, "give --since TIME, or ids; see `outboxd resend --help`");
    int64_t count;
    if (!order_resend(&cli->desk, &selection, dry_run, &count, error))
        return false;
    print_line("%s %lld event%s again.%s", dry_run ? "Would queue" : "Queued", (long long)count, plural(count),
               count ? "" : " Only what a transport with keep_delivered has delivered can be sent again.");
    return true;
}

bool command_erase(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    gboolean yes = false;
    const GOptionEntry options[] = {YES_OPTION(&yes), {0}};
    if (!filters_parse(cli, BY_KEY, options, &selection, error))
        return false;
    if (!selection.key)
        return fail(error, ERROR_USAGE, "give --key KEY");
    Erasure erased;
    if (!cli_confirm("Erase this key's events and messages, even those not yet delivered or processed?", yes, error) ||
        !order_erase(&cli->desk, selection.key, &erased, error))
        return false;
    print_line("Erased %lld undelivered and %lld delivered events, and %lld inbox messages.",
               (long long)erased.undelivered, (long long)erased.delivered, (long long)erased.received);
    if (erased.left_in_adopted)
        print_line("Your own outbox tables still have %lld row%s of this key; delete them with SQL.",
                   (long long)erased.left_in_adopted, plural(erased.left_in_adopted));
    return true;
}
