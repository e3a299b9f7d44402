#include "store/connect.h"

#include "base/log.h"
#include "config/substitute.h"

static const char url_remedy[] = "not a valid libpq URI or conninfo; expected postgresql://USER@HOST/DATABASE, with "
                                 "special characters percent-encoded, or the password in a key `password` of its own";

/* An unescaped @ or / in a password moves its pieces into fields that libpq quotes in errors. */
static bool holds_piece_of_password(const PQconninfoOption *option, bool is_uri)
{
    if (!option->val || !*option->val)
        return false;
    if (g_str_equal(option->keyword, "port"))
        return option->val[strspn(option->val, "0123456789,")] != '\0';
    return is_uri && (g_str_equal(option->keyword, "host") || g_str_equal(option->keyword, "dbname")) &&
           strchr(option->val + 1, '@');
}

static bool is_valid_url(const char *url)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool valid = options != NULL;
    for (const PQconninfoOption *option = options; valid && option->keyword; option++)
        valid = !holds_piece_of_password(option, strstr(url, "://") != NULL);
    PQconninfoFree(options);
    return valid;
}

bool connect_check_url(const Section *database, GError **error)
{
    const char *url = section_text(database, "url");
    return !url || is_valid_url(url) || section_fail(database, "url", error, "%s", url_remedy);
}

static char *current_value(const Section *database, const char *key)
{
    const Setting *setting = section_find(database, key);
    char *value = setting ? substitute(setting->written, database->file, NULL) : NULL;
    return value ? value : g_strdup(section_text(database, key));
}

char *connect_last_error(const PGconn *connection)
{
    g_auto(GStrv) lines = g_strsplit(PQerrorMessage(connection), "\n", -1);
    GString *message = g_string_new(NULL);
    /* Indented lines are libpq's guesses, such as "Is the server running?". */
    for (char **line = lines; *line; line++) {
        if (**line && **line != '\t')
            g_string_append_printf(message, "%s%s", message->len ? "; " : "", *line);
    }
    return g_string_free(message, false);
}

static void on_notice(void *unused G_GNUC_UNUSED, const PGresult *notice)
{
    log_debug(NULL, "PostgreSQL: %s", PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
}

PGconn *connect_to_database(const ConnectRequest *request, GError **error)
{
    g_autofree char *url = request->url ? g_strdup(request->url) : current_value(request->database, "url");
    g_autofree char *password = request->url ? NULL : current_value(request->database, "password");
    g_autofree char *application = g_strconcat("outboxd ", request->purpose, NULL);
    if (url && !is_valid_url(url)) {
        fail(error, ERROR_USAGE, "the database's url is %s", url_remedy);
        return NULL;
    }
    /* The URL overrides what stands before it, and is overridden by what follows. */
    const char *keys[] = {"fallback_application_name", "connect_timeout", "target_session_attrs",
                          "keepalives_idle",           "dbname",          "password",
                          "client_encoding",           "replication",     NULL};
    const char *values[] = {
        application, "5", "read-write", "30", url, password, "UTF8", request->replication ? "database" : NULL, NULL};
    PGconn *connection = PQconnectdbParams(keys, values, true);
    /* SQL_ASCII has no encoding to convert from, and one stray byte would fail a whole read. */
    if (PQstatus(connection) != CONNECTION_OK ||
        (g_strcmp0(PQparameterStatus(connection, "server_encoding"), "SQL_ASCII") == 0 &&
         PQsetClientEncoding(connection, "SQL_ASCII") != 0)) {
        g_autofree char *cause = connect_last_error(connection);
        fail(error, ERROR_UNREACHABLE, "cannot connect to PostgreSQL: %s (see url in [database])", cause);
        PQfinish(connection);
        return NULL;
    }
    PQsetNoticeReceiver(connection, on_notice, NULL);
    return connection;
}
