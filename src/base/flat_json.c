#include "base/flat_json.h"

#include <outboxd/plugin.h>

typedef struct {
    const char *at, *end;
} Input;

static void skip_space(Input *in)
{
    while (in->at < in->end && g_ascii_isspace(*in->at))
        in->at++;
}

static bool take(Input *in, const char *token)
{
    skip_space(in);
    size_t size = strlen(token);
    if ((size_t)(in->end - in->at) < size || memcmp(in->at, token, size) != 0)
        return false;
    in->at += size;
    return true;
}

static bool read_code_unit(Input *in, gunichar *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++) {
        if (in->at == in->end || !g_ascii_isxdigit(*in->at))
            return false;
        *unit = *unit << 4 | (gunichar)g_ascii_xdigit_value(*in->at++);
    }
    return true;
}

static bool read_escape(Input *in, GString *out)
{
    static const char escaped[] = "\"\\/bfnrt";
    static const char plain[] = "\"\\/\b\f\n\r\t";
    if (in->at == in->end)
        return false;
    char kind = *in->at++;
    const char *known = strchr(escaped, kind);
    if (known) {
        g_string_append_c(out, plain[known - escaped]);
        return true;
    }
    gunichar c, low;
    if (kind != 'u' || !read_code_unit(in, &c))
        return false;
    if ((c & 0xFC00) == 0xD800 && take(in, "\\u") && read_code_unit(in, &low) && (low & 0xFC00) == 0xDC00)
        c = 0x10000 + ((c & 0x3FF) << 10 | (low & 0x3FF));
    g_string_append_unichar(out, c);
    return c != 0 && g_unichar_validate(c);
}

/* From just after the opening quote. */
static bool read_string(Input *in, GString *out)
{
    while (in->at < in->end) {
        char c = *in->at++;
        if (c == '"')
            return true;
        if (c != '\\')
            g_string_append_c(out, c);
        else if (!read_escape(in, out))
            return false;
    }
    return false;
}

static bool copy_other_value(Input *in, GString *out)
{
    const char *start = in->at, *end = start;
    bool in_string = false;
    for (size_t depth = 0; in->at < in->end; in->at++) {
        char c = *in->at;
        if (in_string && c == '\\' && in->at + 1 < in->end)
            in->at++;
        else if (c == '"')
            in_string = !in_string;
        else if (!in_string && depth == 0 && strchr(",]}", c))
            break;
        else if (!in_string)
            depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        if (!g_ascii_isspace(c))
            end = in->at + 1;
    }
    g_string_append_len(out, start, end - start);
    return end > start;
}

static char type_of_unquoted(const char *value)
{
    if (g_str_equal(value, "true") || g_str_equal(value, "false"))
        return OUTBOXD_HEADER_BOOLEAN;
    bool is_number = g_ascii_isdigit(value[*value == '-']) && !value[strspn(value, "0123456789+-.eE")];
    return is_number ? OUTBOXD_HEADER_NUMBER : OUTBOXD_HEADER_TEXT;
}

static int read_members(Input *in, GString *pairs, GString *types)
{
    int count = 0;
    if (take(in, "}"))
        return 0;
    do {
        size_t before = pairs->len;
        if (!take(in, "\"") || !read_string(in, pairs) || !take(in, ":"))
            return -1;
        g_string_append_c(pairs, '\0');
        if (take(in, "null")) {
            g_string_truncate(pairs, before);
            continue;
        }
        size_t value_at = pairs->len;
        bool is_string = take(in, "\"");
        if (!(is_string ? read_string(in, pairs) : copy_other_value(in, pairs)))
            return -1;
        g_string_append_c(types, (char)(is_string ? OUTBOXD_HEADER_TEXT : type_of_unquoted(pairs->str + value_at)));
        g_string_append_c(pairs, '\0');
        count++;
    } while (take(in, ","));
    return take(in, "}") ? count : -1;
}

int flat_json_pairs(const char *json, size_t size, GString *pairs, GString *types)
{
    Input in = {json, json + size};
    if (memchr(json, '\0', size))
        return -1;
    int count = take(&in, "{") ? read_members(&in, pairs, types) : take(&in, "null") - 1;
    skip_space(&in);
    return in.at == in.end ? count : -1;
}
