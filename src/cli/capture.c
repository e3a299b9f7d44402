#include "cli/capture.h"

#include "cli/commands.h"
#include "store/grants.h"
#include "store/schema.h"
#include "store/slot.h"
#include "store/sql_text.h"

#include <stdio.h>

bool capture_append_init_sql(Cli *cli, char *const *relays, GString *sql, GError **error)
{
    g_autoptr(GPtrArray) captures = captures_resolve(cli->db, cli->config, error);
    if (captures)
        captures_append_sql(sql, captures, relays);
    return captures != NULL;
}

static bool begin_as(Cli *cli, const char *url, const Capture *capture, GError **error)
{
    g_autoptr(Db) db = db_new(cli->config, (DbOptions){.purpose = "init", .url = url});
    g_autoptr(Db) wire = db_new(cli->config, (DbOptions){.purpose = "init", .url = url, .replication = true});
    CaptureState state;
    if (!slot_begin(db, wire, capture, &state, error))
        return false;
    printf(state.position ? "[outbox %s] %s is captured through the slot %s, which keeps WAL until a relay reads it.\n"
                          : "[outbox %s] %s will be captured once the program that reads the slot %s has stopped.\n",
           capture->name, capture->mapping->table->name, capture->slot);
    return true;
}

/* A table's owner seldom has REPLICATION, but the relay must. */
static bool begin(Cli *cli, const char *url, const Capture *capture, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (begin_as(cli, url, capture, &cause))
        return true;
    if (url && error_is(cause, ERROR_DENIED)) {
        g_clear_error(&cause);
        if (begin_as(cli, NULL, capture, &cause))
            return true;
    }
    return fail(error, error_is(cause, ERROR_USAGE) ? ERROR_USAGE : ERROR_FAILED, "%s", cause->message);
}

bool capture_init(Cli *cli, const char *url, char *const *relays, GError **error)
{
    g_autoptr(GPtrArray) captures = captures_resolve(cli->db, cli->config, error);
    if (!captures || !captures->len)
        return captures != NULL;
    g_autoptr(GString) sql = g_string_new(NULL);
    captures_append_sql(sql, captures, relays);
    if (!schema_begin_change(cli->db, error) || !db_script(cli->db, sql->str, error) || !db_commit(cli->db, error))
        return false;
    for (unsigned i = 0; i < captures->len; i++) {
        const char *table = ((const Capture *)captures->pdata[i])->mapping->table->name;
        for (char *const *relay = relays; relay && *relay; relay++) {
            if (!grants_check_captured(cli->db, *relay, table, error))
                return false;
        }
    }
    db_disconnect(cli->db); /* It would be idle for as long as the slots take. */
    for (unsigned i = 0; i < captures->len; i++) {
        if (!begin(cli, url, captures->pdata[i], error))
            return false;
    }
    return true;
}

/* The columns of sql/capture/find.sql. */
enum {
    SLOT,
    PUBLICATION,
    READER,
    DROPS_PUBLICATION,
    MAY_DROP_PUBLICATION
};

/* Its section may have left the file, or it may not have begun. */
static PGresult *find(Cli *cli, const char *name, GError **error)
{
    g_autofree char *slot = NULL;
    g_autofree char *publication = NULL;
    for (unsigned i = 0; i < cli->config->outboxes->len && !slot; i++) {
        const Section *section = cli->config->outboxes->pdata[i];
        if (outbox_is_captured(section) && g_str_equal(section->name, name)) {
            slot = capture_slot_name(section);
            publication = capture_publication_name(section);
        }
    }
    g_autoptr(PGresult) row = db_query(cli->db, sql_capture_find, TEXT_PARAMS(name, slot, publication), error);
    if (row && !PQntuples(row))
        fail(error, ERROR_FAILED, "no outbox named %s is captured; `outboxd status` lists those that are", name);
    else if (row && result_text(row, 0, READER))
        fail(error, ERROR_FAILED, "the slot %s is in use by the server process %s; stop the relays first",
             result_text(row, 0, SLOT), result_text(row, 0, READER));
    else
        return g_steal_pointer(&row);
    return NULL;
}

static bool remove_capture(Cli *cli, const PGresult *found, GError **error)
{
    const char *slot = result_text(found, 0, SLOT), *publication = result_text(found, 0, PUBLICATION);
    g_autoptr(GError) cause = NULL;
    if (!slot_remove(cli->db, slot, &cause))
        return fail(error, ERROR_FAILED, "%.*s%s", (int)strcspn(cause->message, ";"), cause->message,
                    error_is(cause, ERROR_DENIED) ? "; connect as the relay's role, which has REPLICATION" : "");
    printf("Removed the slot %s.\n", slot);
    if (!result_text(found, 0, DROPS_PUBLICATION))
        return true;
    g_autofree char *quoted = sql_quote_name(publication);
    g_autofree char *drop = g_strconcat("DROP PUBLICATION ", quoted, NULL);
    if (!result_bool(found, 0, DROPS_PUBLICATION))
        printf("The publication %s stays: it serves other tables or slots too.\n", publication);
    else if (!result_bool(found, 0, MAY_DROP_PUBLICATION))
        printf("The publication %s stays; its owner can run `%s`.\n", publication, drop);
    else if (db_execute(cli->db, drop, NULL, error))
        printf("Removed the publication %s.\n", publication);
    else
        return false;
    return true;
}

bool command_capture_remove(Cli *cli, GError **error)
{
    gboolean yes = false;
    g_autofree char *url = NULL;
    const GOptionEntry entries[] = {
        {"yes", 'y', 0, G_OPTION_ARG_NONE, &yes, "Do not ask", NULL},
        {"url", 0, 0, G_OPTION_ARG_FILENAME, &url, "Connect as another role, such as the publication's owner", "URL"},
        {0}};
    if (!cli_parse(cli, entries, error))
        return false;
    if (g_strv_length(cli->arguments) != 1)
        return fail(error, ERROR_USAGE, "expected `outboxd capture remove NAME`, with the name of an [outbox] section");
    if (!cli_open(cli, url, error) || !schema_check(cli->db, error))
        return false;
    g_autoptr(PGresult) found = find(cli, cli->arguments[0], error);
    if (!found)
        return false;
    g_autofree char *question =
        g_strdup_printf("Remove the slot %s and its publication? Events that no relay has read from it are not sent.",
                        result_text(found, 0, SLOT));
    return cli_confirm(question, yes, error) && remove_capture(cli, found, error);
}
