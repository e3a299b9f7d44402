#include "store/sql_text.h"

#include "base/template.h"

enum {
    MOST_PAIRS = 16
};

typedef struct {
    GHashTable *fragments;
    const char *names[MOST_PAIRS], *values[MOST_PAIRS];
    size_t count;
} Filling;

static char *quote(const char *opening, const char *text, char mark, bool backslashes)
{
    GString *out = g_string_new(opening);
    for (; *text; text++) {
        if (*text == mark || (backslashes && *text == '\\'))
            g_string_append_c(out, *text);
        g_string_append_c(out, *text);
    }
    return g_string_free(g_string_append_c(out, mark), false);
}

char *sql_quote(const char *text)
{
    return quote(strchr(text, '\\') ? "E'" : "'", text, '\'', true);
}

char *sql_quote_name(const char *name)
{
    return quote("\"", name, '"', false);
}

char *sql_bigint(int64_t number)
{
    return g_strdup_printf("'%" G_GINT64_FORMAT "'::bigint", number);
}

char *sql_bigint_array(const GArray *numbers)
{
    GString *sql = g_string_new("'{");
    for (unsigned i = 0; i < numbers->len; i++) {
        char text[24];
        g_snprintf(text, sizeof text, "%s%" G_GINT64_FORMAT, i ? "," : "", g_array_index(numbers, int64_t, i));
        g_string_append(sql, text);
    }
    return g_string_free(g_string_append(sql, "}'::bigint[]"), false);
}

char *sql_do_block(const char *body)
{
    g_autoptr(GString) tag = g_string_new("$outboxd$");
    while (strstr(body, tag->str))
        g_string_insert_c(tag, 1, '_');
    return g_strdup_printf("DO %s\n%s%s", tag->str, body, tag->str);
}

static PlaceholderResult fill_fragment(GString *out, const char *name, void *data)
{
    const Filling *filling = data;
    const char *value = NULL;
    for (size_t i = 0; i < filling->count && !value; i++)
        value = g_str_equal(filling->names[i], name) ? filling->values[i] : NULL;
    if (!value && filling->fragments)
        value = g_hash_table_lookup(filling->fragments, name);
    if (!value)
        return PLACEHOLDER_UNKNOWN;
    g_string_append(out, value);
    return PLACEHOLDER_FILLED;
}

char *sql_fill(const char *sql, GHashTable *fragments, ...)
{
    Filling filling = {.fragments = fragments};
    va_list pairs;
    va_start(pairs, fragments);
    for (const char *name; (name = va_arg(pairs, const char *)); filling.count++) {
        g_assert(filling.count < MOST_PAIRS);
        filling.names[filling.count] = name;
        filling.values[filling.count] = va_arg(pairs, const char *);
    }
    va_end(pairs);
    GString *out = g_string_new(NULL);
    template_expand(out, sql, fill_fragment, &filling);
    return g_string_free(out, false);
}
