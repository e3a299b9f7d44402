#include "cli/filters.h"

#include "base/text.h"
#include "config/units.h"
#include "store/quarantine.h"

static bool check_name(const char *kind, const char *name, GPtrArray *known, GError **error)
{
    if (!name || g_ptr_array_find_with_equal_func(known, name, g_str_equal, NULL))
        return true;
    if (known->len == 0)
        return fail(error, ERROR_USAGE, "unknown %s %s; the ini file has none", kind, name);
    return fail(error, ERROR_USAGE, "unknown %s %s; the nearest known is %s", kind, name, text_nearest(name, known));
}

bool filters_check_transport(const Config *config, const char *name, GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    for (unsigned i = 0; i < config->transports->len; i++)
        g_ptr_array_add(known, ((TransportConfig *)config->transports->pdata[i])->section->name);
    return check_name("transport", name, known, error);
}

static bool check_names(const Desk *desk, const Selection *selection, GError **error)
{
    static const char *const class_names[] = {"rejected", "failed", "unknown", "skipped", QUARANTINE_CLASS};
    g_autoptr(GPtrArray) outboxes = g_ptr_array_new(), classes = g_ptr_array_new();
    for (unsigned i = 0; i < desk->outboxes->len; i++)
        g_ptr_array_add(outboxes, ((Outbox *)desk->outboxes->pdata[i])->name);
    for (size_t i = 0; i < G_N_ELEMENTS(class_names); i++)
        g_ptr_array_add(classes, (char *)class_names[i]);
    return filters_check_transport(desk->config, selection->transport, error) &&
           check_name("outbox", selection->outbox, outboxes, error) &&
           check_name("class", selection->failure_class, classes, error);
}

/* A time may be given as an age. An age of 0 would stand for no filter, so it becomes the least that there is. */
static bool take_age(char **text, int64_t *age_ms)
{
    if (!*text || !units_parse_duration(*text, age_ms))
        return false;
    *age_ms = MAX(*age_ms, 1);
    g_clear_pointer(text, g_free);
    return true;
}

bool filters_parse(Cli *cli, Filters filters, const GOptionEntry *options, Selection *selection, GError **error)
{
    g_autofree char *older_than = NULL;
    const struct {
        Filters filter;
        const char *name;
        char **value;
        const char *help, *placeholder;
    } known[] = {
        {BY_KEY, "key", &selection->key, "Only this key", "KEY"},
        {BY_TOPIC, "topic", &selection->topic, "Only topics that match, with * and ?", "GLOB"},
        {BY_TRANSPORT, "transport", &selection->transport, "Only this transport", "NAME"},
        {BY_OUTBOX, "outbox", &selection->outbox, "Only this outbox; outboxd.outbox is " NATIVE_OUTBOX_NAME, "NAME"},
        {BY_INBOX, "inbox", &selection->inbox, "Only this inbox's quarantined messages", "NAME"},
        {BY_CLASS, "class", &selection->failure_class, "Only rejected, failed, unknown, skipped or quarantined",
         "CLASS"},
        {BY_AGE, "older-than", &older_than, "Only those dead for this long, such as 7d", "AGE"},
        {BY_TIME, "since", &selection->since, "From this time on: 2h (ago), or 2026-03-01T14:00Z", "TIME"},
        {BY_TIME, "until", &selection->until, "Up to this time", "TIME"},
    };
    g_autoptr(GArray) entries = g_array_new(true, true, sizeof(GOptionEntry));
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        GOptionEntry entry = {known[i].name,       0, 0, G_OPTION_ARG_FILENAME, known[i].value, known[i].help,
                              known[i].placeholder};
        if (filters & known[i].filter)
            g_array_append_val(entries, entry);
    }
    for (; options->long_name; options++)
        g_array_append_val(entries, *options);
    if (!cli_parse(cli, (GOptionEntry *)(void *)entries->data, error))
        return false;
    if (older_than && !take_age(&older_than, &selection->older_than_ms))
        return fail(error, ERROR_USAGE, "--older-than takes a duration, such as 90min or 7d");
    take_age(&selection->since, &selection->newer_than_ms);
    take_age(&selection->until, &selection->older_than_ms);
    if (cli->arguments[0])
        selection->ids = g_strdupv(cli->arguments);
    return cli_open_desk(cli, error) && check_names(&cli->desk, selection, error);
}

bool filters_were_given(const Selection *selection)
{
    return selection->ids || selection->outbox || selection->inbox || selection->transport || selection->topic ||
           selection->key || selection->failure_class || selection->older_than_ms;
}

bool filters_require_one_id(const Cli *cli, GError **error)
{
    return g_strv_length(cli->arguments) == 1 ||
           fail(error, ERROR_USAGE, "give the id of one event: `outboxd %s ID`", cli->command->name);
}
