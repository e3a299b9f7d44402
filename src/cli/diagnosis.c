#include "cli/diagnosis.h"

#include "cli/output.h"
#include "store/grants.h"

/* Relays send a heartbeat every second. */
#define SILENT_AFTER_S 3
#define RECENT_ERROR_S 60
/* Until then, a backlog with no other explanation is taken for a burst. */
#define LATE_AFTER_S 300
#define MUCH_WAL_BYTES ((json_int_t)4 << 30)
#define OLD_DEAD_LETTER_S (7 * 24 * 3600)

typedef struct {
    const Desk *desk;
    json_t *status;
    GPtrArray *strings;
} Case;

typedef enum {
    PASSES_BY_ITSELF,
    NEEDS_PERSON
} Urgency;

/* Text that lasts as long as the case. */
G_GNUC_PRINTF(2, 3) static const char *say(const Case *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(self->strings, text);
    return text;
}

static const char *shown(const Case *self, const json_t *object, const char *member)
{
    g_autofree char *text = member_for_people(object, member);
    return say(self, "%s", text);
}

static const char *counted(const Case *self, const json_t *object, const char *member, const char *noun)
{
    json_int_t count = member_count(object, member);
    return say(self, "%lld %s%s", count, noun, plural(count));
}

static void report(const Case *self, const char *kind, Urgency urgency, const char *what, const char *remedy)
{
    json_array_append_new(json_object_get(self->status, "problems"),
                          json_pack("{ss sb ss ss}", "kind", kind, "needs_person", urgency == NEEDS_PERSON, "what",
                                    what, "remedy", remedy));
    if (urgency == NEEDS_PERSON)
        json_object_set_new(self->status, "needs_person", json_true());
}

/* A relay that may not write its heartbeat cannot say so itself. */
static void examine_grants(const Case *self)
{
    g_autoptr(GError) error = NULL;
    if (!grants_check(self->desk->db, ROLE_RELAY, NULL, self->desk->outboxes, &error))
        report(self, "database", NEEDS_PERSON, error->message,
               "Relays that log in as this role cannot work until then.");
}

/* Every relay says the same of a table, so the first to do so speaks for all. */
static void examine_tables(const Case *self)
{
    const json_t *relays = json_object_get(self->status, "relays");
    const char *name, *unmapped = NULL;
    json_t *outbox;
    json_object_foreach (json_object_get(self->status, "outboxes"), name, outbox) {
        const char *error = NULL;
        for (size_t i = 0; i < json_array_size(relays) && !error; i++) {
            const json_t *relay = json_array_get(relays, i);
            error = member_text(json_object_get(json_object_get(relay, "outboxes"), name), "error");
            unmapped = unmapped ? unmapped : member_text(relay, "table_error");
        }
        if (error)
            report(self, "outbox_stopped", NEEDS_PERSON, say(self, "Outbox %s has stopped: %s", name, error),
                   "Nothing is lost. The relays keep looking, and go on by themselves once this is mended.");
        if (member_count(outbox, "unsettled") > 0)
            report(self, "unsettled", NEEDS_PERSON,
                   say(self,
                       "%s of outbox %s stayed pending after delivery: a trigger, rule or policy on %s keeps "
                       "such rows from being deleted or marked.",
                       counted(self, outbox, "unsettled", "row"), name, member_text(outbox, "table")),
                   "They are not sent again. Let the relay's role delete or mark them, or give the table a "
                   "published_column; `outboxd retry-now` then removes them at once.");
    }
    if (unmapped)
        report(self, "tables", NEEDS_PERSON, say(self, "The relays cannot map their tables afresh: %s", unmapped),
               "They go on as far as they can, but would not start again. After changing the ini file, reload them.");
}

static void examine_relays(const Case *self)
{
    const json_t *relays = json_object_get(self->status, "relays");
    bool all_heard = json_array_size(relays) > 0;
    if (!all_heard)
        report(self, "no_relay", NEEDS_PERSON, "No relay is running, so nothing is delivered.",
               "Start one with `systemctl start outboxd` or `outboxd run`. If one should be running, read its log, and "
               "run `outboxd check` on its host.");
    for (size_t i = 0; i < json_array_size(relays); i++) {
        const json_t *relay = json_array_get(relays, i);
        const char *name = member_text(relay, "name");
        if (member_number(relay, "silent_seconds") > SILENT_AFTER_S) {
            all_heard = false;
            report(self, "silent_relay", PASSES_BY_ITSELF,
                   say(self, "Relay %s has been silent for %s; its share of the keys waits.", name,
                       shown(self, relay, "silent_seconds")),
                   "Other relays take over when its lease runs out. Its log may say why.");
        }
        if (member_text(relay, "database_error"))
            report(self, "database", NEEDS_PERSON,
                   say(self, "Relay %s: %s", name, member_text(relay, "database_error")),
                   "The relay keeps trying, and needs no restart once this is mended. See also `outboxd check`.");
        if (member_text(relay, "reload_error"))
            report(self, "reload", NEEDS_PERSON,
                   say(self, "Relay %s refused its last reload: %s", name, member_text(relay, "reload_error")),
                   "It runs on its old configuration. Mend the file, run `outboxd check`, and reload again.");
    }
    if (!all_heard)
        examine_grants(self);
}

static const char *first_difference(json_t *sections, const json_t *others)
{
    const char *title;
    json_t *digest;
    json_object_foreach (sections, title, digest) {
        if (!json_equal(digest, json_object_get(others, title)))
            return title;
    }
    return NULL;
}

static bool routes_like_file(const json_t *relay, const Config *config)
{
    const json_t *reported = json_object_get(relay, "transports");
    for (unsigned i = 0; i < config->transports->len; i++) {
        const Section *section = ((TransportConfig *)config->transports->pdata[i])->section;
        if (g_strcmp0(member_text(json_object_get(reported, section->name), "topics"), section_text(section, "topics")))
            return false;
    }
    return json_object_size(reported) == config->transports->len;
}

static void examine_agreement(const Case *self)
{
    const json_t *relays = json_object_get(self->status, "relays"), *first = NULL;
    for (size_t i = 0; i < json_array_size(relays); i++) {
        const json_t *relay = json_array_get(relays, i);
        if (json_object_size(json_object_get(relay, "transports")) == 0)
            continue; /* It only receives, and takes no lanes. */
        first = first ? first : relay;
        json_t *ours = json_object_get(first, "sections"), *theirs = json_object_get(relay, "sections");
        const char *title = first_difference(ours, theirs);
        if (title || (title = first_difference(theirs, ours))) {
            report(self, "relays_disagree", NEEDS_PERSON,
                   say(self, "Relays %s and %s disagree about [%s], so an event's fate depends on who holds its key.",
                       member_text(first, "name"), member_text(relay, "name"), title),
                   "Give all relays the same [transport] and [outbox] sections, in the same order, and reload them.");
            return;
        }
    }
    if (first && !routes_like_file(first, self->desk->config))
        report(
            self, "not_reloaded", NEEDS_PERSON,
            say(self, "The relays route topics otherwise than %s, which these counts go by.", self->desk->config->path),
            "Reload them with `systemctl reload outboxd` or SIGHUP, or name their file with -c.");
}

static void examine_flow(const Case *self, const char *name, const json_t *transport)
{
    const char *waiting = counted(self, transport, "pending", "event"), *error = shown(self, transport, "last_error");
    bool is_late = member_number(transport, "oldest_pending_seconds") > LATE_AFTER_S;
    bool erred =
        member_text(transport, "last_error") && member_number(transport, "last_error_seconds_ago") < RECENT_ERROR_S;
    if (member_is_true(transport, "paused"))
        report(self, "paused", NEEDS_PERSON,
               say(self, "Transport %s was paused %s ago; %s waiting.", name, shown(self, transport, "paused_seconds"),
                   waiting),
               say(self, "`outboxd history` says by whom; `outboxd resume %s` ends it.", name));
    else if (!g_str_equal(member_text(transport, "breaker"), "closed"))
        report(
            self, "breaker_open", NEEDS_PERSON,
            say(self, "Transport %s: the breaker is open; %s waiting. Last error: %s", name, waiting, error),
            "Mend the destination or its settings; `outboxd check` tests both. Nothing is lost, and delivery resumes "
            "by itself; `outboxd retry-now` ends the wait for the next probe.");
    else if (member_number(transport, "throttled_seconds") > 0)
        report(self, "throttled", is_late,
               say(self, "Transport %s was told to wait %s more: %s", name, shown(self, transport, "throttled_seconds"),
                   error),
               "If this keeps happening, set rate_limit to what the destination allows.");
    else if (member_count(transport, "retrying") > 0)
        report(self, "retrying", is_late,
               say(self, "Transport %s: %s waiting for a retry, ahead of the same keys' later ones. Last error: %s",
                   name, counted(self, transport, "retrying", "event"), error),
               "`outboxd list --retrying` shows them; `outboxd retry-now` ends their waits; `outboxd skip ID` gives up "
               "on one.");
    else if (erred && member_count(transport, "pending") > 0 && member_number(transport, "delivered_per_second") == 0)
        report(self, "failing", is_late, say(self, "Transport %s: %s waiting. Last error: %s", name, waiting, error),
               "The relay keeps trying; `outboxd check` tests the destination.");
    else if (is_late && json_array_size(json_object_get(self->status, "relays")) > 0)
        report(self, "backlog", NEEDS_PERSON,
               say(self, "Transport %s is %s behind, with %s waiting.", name,
                   shown(self, transport, "oldest_pending_seconds"), waiting),
               "If it is not catching up, raise rate_limit or max_in_flight, or add a relay. `outboxd list` shows "
               "whether one key has most of the events: those go out in order, so more relays will not help.");
}

static void examine_transports(const Case *self)
{
    const char *name;
    json_t *transport;
    json_object_foreach (json_object_get(self->status, "transports"), name, transport)
        examine_flow(self, name, transport);
}

static void examine_dead_letters(const Case *self)
{
    const json_t *status = self->status;
    if (member_count(status, "dead_letters") > 0)
        report(self, "dead_letters", NEEDS_PERSON,
               say(self, "%s, with %s held behind. The latest is %s: %s",
                   counted(self, status, "dead_letters", "dead letter"), counted(self, status, "held", "event"),
                   shown(self, json_object_get(status, "latest_dead_letter"), "id"),
                   shown(self, json_object_get(status, "latest_dead_letter"), "error")),
               "`outboxd dlq list` shows why. Then `outboxd dlq replay ID`, with --payload FILE to correct it, or "
               "`outboxd dlq discard ID`.");
    if (member_number(status, "oldest_dead_letter_seconds") > OLD_DEAD_LETTER_S)
        report(self, "old_dead_letters", NEEDS_PERSON,
               say(self, "The oldest dead letter has kept its payload for %s.",
                   shown(self, status, "oldest_dead_letter_seconds")),
               "See `outboxd dlq list --older-than 7d`; dead_letter_retention sets a limit.");
}

static void examine_inboxes(const Case *self)
{
    const char *name;
    json_t *inbox;
    json_object_foreach (json_object_get(self->status, "inboxes"), name, inbox) {
        if (member_text(inbox, "problem"))
            report(self, "inbox_down", NEEDS_PERSON,
                   say(self, "Inbox %s cannot receive: %s", name, shown(self, inbox, "problem")),
                   "It keeps trying, and acknowledges nothing meanwhile. See also `outboxd check`.");
        if (member_count(inbox, "quarantined") > 0)
            report(self, "quarantined", NEEDS_PERSON,
                   say(self, "Inbox %s has %s in quarantine; the same keys' later ones wait.", name,
                       counted(self, inbox, "quarantined", "message")),
                   say(self, "`outboxd dlq list --inbox %s` shows why. Then replay or discard them.", name));
        else if (member_number(inbox, "oldest_pending_seconds") > LATE_AFTER_S)
            report(self, "inbox_backlog", NEEDS_PERSON,
                   say(self, "Inbox %s is %s behind, with %s waiting.", name,
                       shown(self, inbox, "oldest_pending_seconds"), counted(self, inbox, "pending", "message")),
                   "See that a worker calls outboxd.inbox_take for it and commits, or add workers.");
    }
}

static void examine_routing(const Case *self)
{
    if (member_count(self->status, "unrouted") > 0)
        report(self, "unrouted", NEEDS_PERSON,
               say(self, "No transport takes %s, with topics such as %s.",
                   counted(self, self->status, "unrouted", "event"), shown(self, self->status, "unrouted_topics")),
               say(self, "Add them to `topics` of a [transport] in %s, and reload. They wait until then.",
                   self->desk->config->path));
}

static void examine_transactions(const Case *self)
{
    json_t *open;
    size_t i;
    json_array_foreach (json_object_get(self->status, "open_transactions"), i, open) {
        bool blocks = member_is_true(open, "blocks_relay");
        report(self, "open_transaction", blocks,
               say(self, "A transaction of role %s (application %s, open for %s) %s.", shown(self, open, "role"),
                   shown(self, open, "application"), shown(self, open, "open_seconds"),
                   blocks ? "holds a lock that a relay waits for"
                          : "keeps vacuum from removing delivered rows, which slows the relays down"),
               member_text(open, "gid")
                   ? say(self, "It is prepared as %s; have it committed or rolled back.", shown(self, open, "gid"))
                   : say(self, "Have it ended, if need be with SELECT pg_terminate_backend(%lld).",
                         member_count(open, "pid")));
    }
}

static void examine_captures(const Case *self)
{
    const char *name;
    json_t *capture;
    json_object_foreach (json_object_get(self->status, "captures"), name, capture) {
        g_autofree char *kept = g_format_size(member_count(capture, "retained_bytes"));
        if (member_text(capture, "fault"))
            report(self, "capture", NEEDS_PERSON, say(self, "Outbox %s cannot be captured.", name),
                   member_text(capture, "fault"));
        else if (!member_is_true(capture, "streaming"))
            report(self, "capture", NEEDS_PERSON,
                   say(self, "No relay reads the slot of outbox %s, which keeps %s of WAL and growing.", name, kept),
                   say(self, "Start a relay, or see its log. To give the slot up, run `outboxd capture remove %s`.",
                       name));
        else if (member_count(capture, "retained_bytes") > MUCH_WAL_BYTES)
            report(self, "capture", NEEDS_PERSON, say(self, "The slot of outbox %s keeps %s of WAL.", name, kept),
                   "If its lag is small, a long transaction holds it back; otherwise see the relay's log.");
    }
}

void diagnose(const Desk *desk, json_t *status)
{
    /* Causes come before their effects. */
    static void (*const examinations[])(const Case *) = {
        examine_relays,     examine_tables,       examine_agreement, examine_transactions, examine_captures,
        examine_transports, examine_dead_letters, examine_routing,   examine_inboxes,
    };
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    json_object_update_new(status, json_pack("{sb s[]}", "needs_person", false, "problems"));
    for (size_t i = 0; i < G_N_ELEMENTS(examinations); i++)
        examinations[i](&(Case){desk, status, strings});
}
