#include "fields.h"

#include <string.h>

/* The bytes from `at` up to, but without, `end`. */
typedef struct Span {
    const char *at;
    const char *end;
} Span;

static bool equals(const GString *text, const char *name)
{
    return text->len == strlen(name) && memcmp(text->str, name, text->len) == 0;
}

/* Takes `digits` hex digits off the text, or returns -1 and takes nothing. */
static int take_hex(Span *text, int digits)
{
    if (text->end - text->at < digits)
        return -1;
    int value = 0;
    for (int i = 0; i < digits; i++) {
        if (!g_ascii_isxdigit(text->at[i]))
            return -1;
        value = value * 16 + g_ascii_xdigit_value(text->at[i]);
    }
    text->at += digits;
    return value;
}

static bool take(Span *text, char wanted)
{
    if (text->at == text->end || *text->at != wanted)
        return false;
    text->at++;
    return true;
}

/* ---- JSON ---- */

static void skip_space(Span *json)
{
    while (json->at < json->end && g_ascii_isspace(*json->at))
        json->at++;
}

static bool take_mark(Span *json, char mark)
{
    skip_space(json);
    return take(json, mark);
}

/* Starts after the opening quote. */
static bool skip_string(Span *json)
{
    while (json->at < json->end) {
        char c = *json->at++;
        if (c == '"')
            return true;
        if (c == '\\' && json->at < json->end)
            json->at++;
    }
    return false;
}

/* Starts after the opening bracket. It counts rather than recurses, so that depth costs no stack. */
static bool skip_container(Span *json)
{
    size_t depth = 1;
    while (depth > 0 && json->at < json->end) {
        char c = *json->at++;
        if (c == '"')
            skip_string(json);
        else if (c == '{' || c == '[')
            depth++;
        else if (c == '}' || c == ']')
            depth--;
    }
    return depth == 0;
}

static bool take_value(Span *json, Span *value)
{
    skip_space(json);
    value->at = json->at;
    bool complete;
    if (take(json, '"')) {
        complete = skip_string(json);
    } else if (take(json, '{') || take(json, '[')) {
        complete = skip_container(json);
    } else {
        while (json->at < json->end &&
               (g_ascii_isalnum(*json->at) || *json->at == '+' || *json->at == '-' || *json->at == '.'))
            json->at++;
        complete = json->at > value->at;
    }
    value->end = json->at;
    return complete;
}

/* Starts after "\u". */
static bool unescape_code_point(Span *text, GString *out)
{
    int unit = take_hex(text, 4);
    if (unit < 0 || (unit >= 0xDC00 && unit <= 0xDFFF))
        return false;
    if (unit >= 0xD800 && unit <= 0xDBFF) {
        int low = take(text, '\\') && take(text, 'u') ? take_hex(text, 4) : -1;
        if (low < 0xDC00 || low > 0xDFFF)
            return false;
        unit = 0x10000 + (unit - 0xD800) * 0x400 + (low - 0xDC00);
    }
    g_string_append_unichar(out, (gunichar)unit);
    return true;
}

static bool unescape_string(Span quoted, GString *out)
{
    static const char escapes[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    Span text = {quoted.at + 1, quoted.end - 1};
    while (text.at < text.end) {
        if (!take(&text, '\\')) {
            g_string_append_c(out, *text.at++);
        } else if (take(&text, 'u')) {
            if (!unescape_code_point(&text, out))
                return false;
        } else {
            const char *escape = memchr(escapes, *text.at++, sizeof escapes - 1);
            if (escape == NULL)
                return false;
            g_string_append_c(out, meanings[escape - escapes]);
        }
    }
    return true;
}

static bool find_member(Span object, const char *name, Span *found)
{
    g_autoptr(GString) unescaped = g_string_new(NULL);
    bool present = false;
    do {
        Span quoted;
        Span value;
        if (!take_value(&object, &quoted) || *quoted.at != '"' || !take_mark(&object, ':') ||
            !take_value(&object, &value))
            return false;
        if (unescape_string(quoted, g_string_truncate(unescaped, 0)) && equals(unescaped, name)) {
            *found = value;
            present = true;
        }
    } while (take_mark(&object, ','));
    return present && take(&object, '}');
}

static bool find_element(Span array, const char *number, Span *found)
{
    guint64 index;
    if (!g_ascii_string_to_unsigned(number, 10, 0, G_MAXUINT32, &index, NULL))
        return false;
    for (; index > 0; index--)
        if (!take_value(&array, found) || !take_mark(&array, ','))
            return false;
    return take_value(&array, found);
}

static bool find_value(outboxd_bytes json, const char *const *path, Span *value)
{
    if (json.size == 0 || *path == NULL)
        return false;
    *value = (Span){json.data, json.data + json.size};
    for (; *path != NULL; path++) {
        bool found = take_mark(value, '{') ? find_member(*value, *path, value)
                                           : take(value, '[') && find_element(*value, *path, value);
        if (!found)
            return false;
    }
    return true;
}

bool json_has(outboxd_bytes json, const char *const *path)
{
    Span value;
    return find_value(json, path, &value);
}

bool json_field(outboxd_bytes json, const char *const *path, GString *out)
{
    Span value;
    if (!find_value(json, path, &value) || (value.end - value.at == 4 && memcmp(value.at, "null", 4) == 0))
        return false;
    size_t before = out->len;
    if (*value.at != '"' || !unescape_string(value, out))
        g_string_append_len(g_string_truncate(out, before), value.at, value.end - value.at);
    return true;
}

/* ---- Forms ---- */

/* Takes the text up to the separator, and the separator. */
static Span take_until(Span *text, char separator)
{
    const char *found = memchr(text->at, separator, (size_t)(text->end - text->at));
    Span head = {text->at, found != NULL ? found : text->end};
    text->at = found != NULL ? found + 1 : text->end;
    return head;
}

/* A percent sign that starts no escape stands for itself. */
static GString *unescape_form(Span text, GString *out)
{
    while (text.at < text.end) {
        char c = *text.at++;
        int escaped = c == '%' ? take_hex(&text, 2) : -1;
        if (escaped >= 0)
            c = (char)escaped;
        else if (c == '+')
            c = ' ';
        g_string_append_c(out, c);
    }
    return out;
}

bool form_field(outboxd_bytes form, const char *name, GString *out)
{
    if (form.size == 0)
        return false;
    g_autoptr(GString) unescaped = g_string_new(NULL);
    Span rest = {form.data, form.data + form.size};
    Span found = {0};
    while (rest.at < rest.end) {
        Span field = take_until(&rest, '&');
        if (equals(unescape_form(take_until(&field, '='), g_string_truncate(unescaped, 0)), name))
            found = field;
    }
    if (found.at == NULL)
        return false;
    unescape_form(found, out);
    return true;
}
