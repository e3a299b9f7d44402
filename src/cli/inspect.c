/* The commands that look at events: show, list and history. */
#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/output.h"
#include "store/events.h"

#include <stdio.h>
#include <unistd.h>

#define LIMIT_OPTION(number)                                                                                           \
    {                                                                                                                  \
        "limit", 0, 0, G_OPTION_ARG_INT, (number), "At most so many; 0 for all. On a terminal: 100", "N"               \
    }

static const Column history_columns[] = {{"TIME", "time"},
                                         {"ACTION", "action"},
                                         {"ID", "id"},
                                         {"TRANSPORT", "transport"},
                                         {"TOPIC", "topic"},
                                         {"KEY", "key"},
                                         {"BY", "by"},
                                         {"REMARK", "remark"},
                                         {0}};

static int default_limit(void)
{
    return isatty(STDOUT_FILENO) ? 100 : 0;
}

static void finish(const Listing *listing, int limit, const char *if_empty)
{
    listing_finish(listing, if_empty);
    if (limit > 0 && listing->rows >= limit && fflush(stdout) == 0)
        (void)fputs("There may be more; --limit 0 shows all.\n", stderr);
}

bool command_list(Cli *cli, GError **error)
{
    static const Column columns[] = {
        {"ID", "id"},           {"TOPIC", "topic"},       {"KEY", "key"},     {"STATE", "state"},
        {"AGE", "age_seconds"}, {"ATTEMPTS", "attempts"}, {"ERROR", "error"}, {0}};
    g_auto(Selection) selection = {0};
    Listing listing = {.columns = columns};
    gboolean retrying = false;
    int limit = default_limit();
    const GOptionEntry options[] = {
        {"retrying", 0, 0, G_OPTION_ARG_NONE, &retrying, "Only events that failed and wait for a retry", NULL},
        LIMIT_OPTION(&limit),
        JSON_OPTION(&listing.as_json),
        {0}};
    if (!filters_parse(cli, BY_ROUTE, options, &selection, error) ||
        !events_list(&cli->desk, &selection, retrying, limit, listing_add, &listing, error))
        return false;
    finish(&listing, limit, "No such event is waiting.");
    return true;
}

bool command_history(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    Listing listing = {.columns = history_columns};
    int limit = default_limit();
    const GOptionEntry options[] = {LIMIT_OPTION(&limit), JSON_OPTION(&listing.as_json), {0}};
    if (!filters_parse(cli, BY_KEY | BY_TOPIC | BY_TRANSPORT | BY_TIME, options, &selection, error) ||
        !events_history(&cli->desk, &selection, limit, listing_add, &listing, error))
        return false;
    finish(&listing, limit, "Nothing is on record. Deliveries are only with keep_delivered.");
    return true;
}

static void collect(void *array, json_t *rows)
{
    json_array_extend(array, rows);
}

/* As it is, but for a terminal, which would obey what is in it. */
static void print_payload(const char *payload)
{
    if (!isatty(STDOUT_FILENO)) {
        puts(payload);
        return;
    }
    g_auto(GStrv) lines = g_strsplit(payload, "\n", 0);
    for (char **line = lines; *line; line++)
        print_line("%s", *line);
}

static void print_event(json_t *event)
{
    const char *name;
    json_t *value;
    json_object_foreach (event, name, value) {
        g_autofree char *text = member_for_people(event, name);
        if (!json_is_null(value) && !g_str_equal(name, "payload"))
            printf("%-18s%s\n", g_str_equal(name, "age_seconds") ? "age" : name, text);
    }
    if (member_text(event, "payload")) {
        puts("payload");
        print_payload(member_text(event, "payload"));
    }
}

bool command_show(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    gboolean with_payload = false, as_json = false;
    const GOptionEntry options[] = {{"payload", 0, 0, G_OPTION_ARG_NONE, &with_payload,
                                     "Also the payload, headers and the destination's answer", NULL},
                                    JSON_OPTION(&as_json),
                                    {0}};
    if (!filters_parse(cli, BY_OUTBOX, options, &selection, error) || !filters_require_one_id(cli, error))
        return false;
    g_autoptr(json_t) found = json_pack("{s[] s[]}", "events", "history");
    json_t *events = json_object_get(found, "events"), *history = json_object_get(found, "history");
    if (!events_find(&cli->desk, &selection, with_payload, collect, events, error) ||
        !events_history(&cli->desk, &selection, 0, collect, history, error))
        return false;
    if (json_array_size(events) + json_array_size(history) == 0)
        return fail(error, ERROR_FAILED,
                    "no trace of %s: it was never committed, or it was delivered and not kept (see keep_delivered)",
                    selection.ids[0]);
    if (as_json) {
        print_json(found);
        return true;
    }
    for (size_t i = 0; i < json_array_size(events); i++) {
        print_event(json_array_get(events, i));
        if (i + 1 < json_array_size(events) || json_array_size(history) > 0)
            putchar('\n');
    }
    listing_add(&(Listing){.columns = history_columns}, history);
    return true;
}
