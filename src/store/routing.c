#include "store/routing.h"

#include "store/sql_text.h"

static char *like_pattern(const char *glob)
{
    g_autoptr(GString) pattern = g_string_new(NULL);
    for (; *glob; glob++) {
        if (strchr("%_\\", *glob))
            g_string_append_c(pattern, '\\');
        g_string_append_c(pattern, (char)(*glob == '*' ? '%' : *glob == '?' ? '_' : *glob));
    }
    return sql_quote(pattern->str);
}

char *routing_matches(const char *topic, const char *glob)
{
    g_autofree char *pattern = like_pattern(glob);
    return g_strdup_printf("%s COLLATE \"C\" LIKE %s", topic, pattern);
}

static void append_match(GString *sql, const TransportConfig *transport, const char *topic)
{
    if (g_strv_contains((const char *const *)transport->topics, "*")) {
        g_string_append(sql, "true");
        return;
    }
    g_string_append_printf(sql, "%s COLLATE \"C\" LIKE ANY (ARRAY[", topic);
    for (char **glob = transport->topics; *glob; glob++) {
        g_autofree char *pattern = like_pattern(*glob);
        g_string_append_printf(sql, "%s%s", pattern, glob[1] ? ", " : "])");
    }
}

char *routing_condition(const Config *config, const TransportConfig *transport, const char *topic)
{
    GString *sql = g_string_new("(");
    for (unsigned i = 0; i < config->transports->len && config->transports->pdata[i] != transport; i++) {
        g_string_append(sql, "NOT ");
        append_match(sql, config->transports->pdata[i], topic);
        g_string_append(sql, " AND ");
    }
    if (transport)
        append_match(sql, transport, topic);
    return g_string_free(g_string_append(sql, transport ? ")" : "true)"), false);
}

char *routing_transport_name(const Config *config, const char *topic)
{
    GString *sql = g_string_new("CASE WHEN false THEN NULL::text");
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        g_autofree char *name = sql_quote(transport->section->name);
        g_string_append(sql, " WHEN ");
        append_match(sql, transport, topic);
        g_string_append_printf(sql, " THEN %s", name);
    }
    return g_string_free(g_string_append(sql, " END"), false);
}
