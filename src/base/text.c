#include "base/text.h"

void text_append_json(GString *out, const char *text, size_t size)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    static const char escaped[] = "\"\\bfnrt";
    size_t copied = 0;
    for (size_t at = 0; at < size; at++) {
        unsigned char c = text[at];
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        g_string_append_len(out, text + copied, (gssize)(at - copied));
        copied = at + 1;
        const char *known = c ? strchr(plain, c) : NULL;
        if (known)
            g_string_append_len(out, ((char[]){'\\', escaped[known - plain]}), 2);
        else
            g_string_append_printf(out, "\\u%04X", c);
    }
    g_string_append_len(out, text + copied, (gssize)(size - copied));
}

bool text_append_xml(GString *out, const char *text, size_t size)
{
    /* A parser would turn a literal carriage return into a line feed. */
    static const char *const entities[] = {
        ['\r'] = "&#13;", ['"'] = "&quot;", ['&'] = "&amp;", ['\''] = "&apos;", ['<'] = "&lt;", ['>'] = "&gt;"};
    for (size_t at = 0; at < size; at++) {
        unsigned char c = text[at];
        if (c < G_N_ELEMENTS(entities) && entities[c])
            g_string_append(out, entities[c]);
        else if (c >= ' ' || c == '\n' || c == '\t')
            g_string_append_c(out, text[at]);
        else
            return false;
    }
    return true;
}

void text_append_url(GString *out, const char *text, size_t size)
{
    g_autofree char *escaped = g_uri_escape_bytes((const guint8 *)text, size, NULL);
    g_string_append(out, escaped);
}

void text_append_printable(GString *out, const char *text)
{
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(c) && !g_unichar_iscntrl(c)) {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
        }
    }
}

static size_t edit_distance(const char *from, const char *to)
{
    size_t size = strlen(to);
    g_autofree size_t *row = g_new(size_t, size + 1);
    for (size_t j = 0; j <= size; j++)
        row[j] = j;
    for (; *from; from++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            size_t replaced = diagonal + (g_ascii_tolower(*from) != g_ascii_tolower(to[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[size];
}

const char *text_nearest(const char *wrong, const GPtrArray *names)
{
    const char *nearest = NULL;
    size_t least = G_MAXSIZE;
    for (unsigned i = 0; i < names->len; i++) {
        size_t distance = edit_distance(wrong, names->pdata[i]);
        if (distance < least) {
            least = distance;
            nearest = names->pdata[i];
        }
    }
    return nearest;
}

char *text_duration(double seconds)
{
    long long whole = (long long)MAX(seconds, 0), minutes = whole / 60, hours = minutes / 60;
    return whole < 120     ? g_strdup_printf("%llds", whole)
           : minutes < 120 ? g_strdup_printf("%lldmin", minutes)
           : hours < 48    ? g_strdup_printf("%lldh %lldmin", hours, minutes % 60)
                           : g_strdup_printf("%lldd", hours / 24);
}
