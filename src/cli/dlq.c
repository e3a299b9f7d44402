#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/output.h"
#include "core/cursor.h"
#include "store/quarantine.h"

#define DLQ_FILTERS (BY_ROUTE | BY_INBOX | BY_CLASS | BY_AGE)
#define ALL_OPTION(flag)                                                                                               \
    {                                                                                                                  \
        "all", 0, 0, G_OPTION_ARG_NONE, (flag), "Every dead letter", NULL                                              \
    }

static const Column columns[] = {{"ID", "id"},
                                 {"TOPIC", "topic"},
                                 {"KEY", "key"},
                                 {"CLASS", "class"},
                                 {"ATTEMPTS", "attempts"},
                                 {"HELD", "held"},
                                 {"AGE", "age_seconds"},
                                 {"CORRELATION", "correlation_id"},
                                 {"ERROR", "error"},
                                 {0}};

typedef struct {
    Selection selection;
    gboolean all, dry_run, yes, new_id;
    char *payload_path;
    GStrv headers;
    Correction correction;
    int64_t count;
} Request;

static void request_clear(Request *request)
{
    selection_clear(&request->selection);
    g_free(request->payload_path);
    g_strfreev(request->headers);
    g_bytes_unref(request->correction.payload);
    json_decref(request->correction.headers);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, request_clear)

bool command_dlq_list(Cli *cli, GError **error)
{
    g_auto(Selection) selection = {0};
    Listing listing = {.columns = columns};
    const GOptionEntry options[] = {JSON_OPTION(&listing.as_json), {0}};
    if (!filters_parse(cli, DLQ_FILTERS, options, &selection, error) ||
        !dead_letters_list(&cli->desk, &selection, listing_add, &listing, error))
        return false;
    listing_finish(&listing, "No dead letters.");
    return true;
}

static bool choose(Cli *cli, const GOptionEntry *options, Request *request, GError **error)
{
    if (!filters_parse(cli, DLQ_FILTERS, options, &request->selection, error))
        return false;
    if (!request->all && !filters_were_given(&request->selection))
        return fail(error, ERROR_USAGE, "give ids, filters or --all; see `outboxd %s --help`", cli->command->name);
    if (request->all && request->selection.ids)
        return fail(error, ERROR_USAGE, "give ids or --all, not both");
    return dead_letters_count(&cli->desk, &request->selection, &request->count, error);
}

static bool rehearse(const Cli *cli, const Request *request, const char *verb, GError **error)
{
    if (!dead_letters_list(&cli->desk, &request->selection, listing_add, &(Listing){.columns = columns}, error))
        return false;
    print_line("Would %s %lld dead letter%s.", verb, (long long)request->count, plural(request->count));
    return true;
}

static bool carry_out(const Cli *cli, const Request *request, DeadLetterAction action, GError **error)
{
    DeadLetterWalk walk = {.action = action, .after = SEQ_START};
    bool succeeded = true;
    for (unsigned i = 0; succeeded && i < cli->desk.outboxes->len; i++) {
        const Outbox *outbox = cli->desk.outboxes->pdata[i];
        for (walk.finished = !selection_has_outbox(&request->selection, outbox); succeeded && !walk.finished;) {
            succeeded = dead_letters_step(&cli->desk, outbox, &request->selection, &walk, error);
            print_progress(walk.done, request->count);
        }
    }
    succeeded = succeeded && quarantine_release(&cli->desk, &request->selection, NULL, &walk, error);
    print_progress(0, 0);
    print_line("%s %lld dead letter%s.", action == DEAD_LETTER_REPLAY ? "Replayed" : "Discarded", (long long)walk.done,
               plural(walk.done));
    return succeeded;
}

static bool read_correction(Request *request, GError **error)
{
    Correction *correction = &request->correction;
    correction->new_id = request->new_id;
    if (!request->selection.ids || request->selection.ids[1])
        return fail(error, ERROR_USAGE, "--payload, --header and --new-id correct one event; give its id alone");
    correction->headers = request->headers ? json_object() : NULL;
    for (char **header = request->headers; header && *header; header++) {
        g_auto(GStrv) halves = g_strsplit(*header, "=", 2);
        if (g_strv_length(halves) != 2 || !*halves[0] ||
            json_object_set_new(correction->headers, halves[0], json_string(halves[1])) != 0)
            return fail(error, ERROR_USAGE, "--header takes NAME=VALUE, in UTF-8");
    }
    if (!request->payload_path)
        return true;
    char *content;
    size_t size;
    g_autoptr(GError) cause = NULL;
    const char *path = g_str_equal(request->payload_path, "-") ? "/dev/stdin" : request->payload_path;
    if (!g_file_get_contents(path, &content, &size, &cause))
        return fail(error, ERROR_USAGE, "--payload: %s", cause->message);
    correction->payload = g_bytes_new_take(content, size);
    return size < 1000L * 1000 * 1000 || fail(error, ERROR_USAGE, "--payload: PostgreSQL takes less than 1 GB");
}

bool command_dlq_replay(Cli *cli, GError **error)
{
    g_auto(Request) request = {0};
    const GOptionEntry options[] = {
        ALL_OPTION(&request.all),
        {"payload", 0, 0, G_OPTION_ARG_FILENAME, &request.payload_path, "Replace the payload; - is stdin", "FILE"},
        {"header", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &request.headers, "Add or replace a header", "NAME=VALUE"},
        {"new-id", 0, 0, G_OPTION_ARG_NONE, &request.new_id, "For a destination that remembers the refused id", NULL},
        DRY_RUN_OPTION(&request.dry_run),
        NEEDLESS_YES_OPTION(&request.yes),
        {0}};
    if (!choose(cli, options, &request, error))
        return false;
    bool corrects = request.payload_path || request.headers || request.new_id;
    if (corrects && !read_correction(&request, error))
        return false;
    if (request.dry_run)
        return rehearse(cli, &request, corrects ? "correct and replay" : "replay", error);
    if (!corrects)
        return carry_out(cli, &request, DEAD_LETTER_REPLAY, error);
    g_autofree char *id = dead_letter_correct(&cli->desk, &request.selection, &request.correction, error);
    if (id)
        print_line("Corrected and replayed as %s", id);
    return id != NULL;
}

bool command_dlq_discard(Cli *cli, GError **error)
{
    g_auto(Request) request = {0};
    const GOptionEntry options[] = {
        ALL_OPTION(&request.all), DRY_RUN_OPTION(&request.dry_run), YES_OPTION(&request.yes), {0}};
    if (!choose(cli, options, &request, error))
        return false;
    if (request.dry_run)
        return rehearse(cli, &request, "discard", error);
    g_autofree char *question = g_strdup_printf("Discard %lld dead letter%s, never to be delivered?",
                                                (long long)request.count, plural(request.count));
    return cli_confirm(question, request.yes || request.count == 0, error) &&
           carry_out(cli, &request, DEAD_LETTER_DISCARD, error);
}
