/* inih splits keys from values and spots bad lines. It cuts lines at 199 bytes and section names at 49, and knows
 * nothing of quotes, so values and section names are taken from our own copy of the line. */
#include "config/ini_file.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>

#define NO_BREAK_SPACE "\xC2\xA0"

enum {
    LARGEST_FILE_BYTES = 4 << 20,
    MOST_KEYS = 1000,
    MOST_SECTIONS = 1000
};

typedef struct {
    const char *path;
    char *rest; /* Of the file, after `line`. */
    char *line;
    int line_number;
    GPtrArray *sections;
    Section *section;
    GError *error;
} Parser;

static bool fail_on_line(Parser *parser, const char *message)
{
    return fail(&parser->error, ERROR_USAGE, "%s:%d: %s", parser->path, parser->line_number, message);
}

static bool is_comment_or_end(const char *text, const char *comment_marks)
{
    text += strspn(text, " \t");
    return !*text || strchr(comment_marks, *text);
}

static bool open_section(Parser *parser)
{
    const char *end = strchr(parser->line, ']');
    if (!end || !is_comment_or_end(end + 1, ";#"))
        return fail_on_line(parser, "expected [section] or [section NAME] alone on the line");
    if (parser->sections->len == MOST_SECTIONS)
        return fail_on_line(parser, "more than 1000 sections");
    g_autofree char *kind = g_strstrip(g_strndup(parser->line + 1, end - parser->line - 1));
    char *name = strpbrk(kind, " \t");
    if (name) {
        *name = '\0';
        name = g_strchug(name + 1);
    }
    parser->section = section_new(kind, name, parser->path, parser->line_number);
    g_ptr_array_add(parser->sections, parser->section);
    return true;
}

static char *next_line(char *buffer, int size, void *data)
{
    Parser *parser = data;
    if (!parser->rest || parser->error)
        return NULL;
    char *line = parser->rest;
    char *end = strpbrk(line, "\r\n");
    parser->rest = end ? end + (g_str_has_prefix(end, "\r\n") ? 2 : 1) : NULL;
    if (end)
        *end = '\0';
    parser->line_number++;
    /* To inih, an indented line would continue the key above. */
    parser->line = g_strstrip(line);

    if (!g_utf8_validate(line, -1, NULL) && !is_comment_or_end(line, ";#"))
        fail_on_line(parser, "this line is not UTF-8; save the file as UTF-8");
    else if (*line == '[')
        open_section(parser);
    g_strlcpy(buffer, *line == '[' ? "" : line, size - 2);
    return parser->error ? NULL : buffer;
}

/* In `table = "Outbox"` and `table = "my-app"."Outbox"`, the quotes are SQL's. */
static bool is_quoted_table(const Section *section, const char *key, const char *value)
{
    return g_str_equal(section->kind, "outbox") && g_ascii_strcasecmp(key, "table") == 0 &&
           g_regex_match_simple("^\\s*(\"[^\".]+\"|\"[^\"]+\"\\.\"[^\"]+\")(\\s+;.*)?$", value, G_REGEX_RAW, 0);
}

/* `text` starts just after the equals sign. */
static char *value_of(const char *text, bool keeps_quotes)
{
    const char *start = text + strspn(text, " \t");
    if (*start == '"' && !keeps_quotes) {
        for (const char *quote = start; (quote = strchr(quote + 1, '"'));) {
            if (!quote[1] || (g_ascii_isspace(quote[1]) && is_comment_or_end(quote + 1, ";")))
                return g_strndup(start + 1, quote - start - 1);
        }
    }
    const char *end = text;
    while (*end && !(g_ascii_isspace(*end) && end[1] == ';'))
        end++;
    return g_strstrip(g_strndup(text, end - text));
}

static int on_key(void *data, const char *section G_GNUC_UNUSED, const char *key, const char *cut_value G_GNUC_UNUSED)
{
    Parser *parser = data;
    if (!parser->section)
        return fail_on_line(parser, "this key belongs to no section; put a line such as [database] above it");
    if (parser->section->settings->len == MOST_KEYS)
        return fail_on_line(parser, "more than 1000 keys in one section");
    /* The rest of a wrapped URL looks like a key, and may hold a password, so it is never echoed. */
    const char *separator = strpbrk(parser->line, "=:");
    if (!separator || !*key || strpbrk(key, " \t/@"))
        return false;
    g_autofree char *value = value_of(separator + 1, is_quoted_table(parser->section, key, separator + 1));
    /* Both would pass for part of the value, and nobody who reads the file would see why. */
    const char *bare = separator[1 + strspn(separator + 1, " \t")] == '"' ? "" : value;
    if (strstr(key, NO_BREAK_SPACE) || strstr(bare, NO_BREAK_SPACE))
        return fail_on_line(parser, "this line has a no-break space; type a plain one, or put the value in quotes");
    if (g_regex_match_simple("(^|\\s)#\\s", bare, G_REGEX_RAW, 0))
        return fail_on_line(parser, "after a value, only ; starts a comment; use that, or put the value in quotes");
    section_add(parser->section, key, value, parser->line_number);
    return true;
}

bool ini_file_parse(const char *path, const char *text, size_t size, GPtrArray *sections, GError **error)
{
    if (memchr(text, '\0', size))
        return fail(error, ERROR_USAGE, "%s:1: the file is UTF-16 or binary; save it as UTF-8", path);
    g_autofree char *copy = g_strndup(text, size);
    Parser parser = {.path = path, .rest = copy, .sections = sections};
    if (g_str_has_prefix(copy, "\xEF\xBB\xBF"))
        parser.rest += 3;
    int bad_line = ini_parse_stream(next_line, &parser, on_key, &parser);
    if (parser.error) {
        g_propagate_error(error, parser.error);
        return false;
    }
    return bad_line == 0 ||
           fail(error, ERROR_USAGE, "%s:%d: expected `key = value`, a [section] or a ; comment", path, bad_line);
}

bool ini_file_read(const char *path, GPtrArray *sections, GError **error)
{
    g_autofree char *text = g_malloc(LARGEST_FILE_BYTES + 1);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, LARGEST_FILE_BYTES + 1, file) : 0;
    int cause = !file || ferror(file) ? errno : 0;
    if (file)
        (void)fclose(file);
    if (cause)
        return fail(error, ERROR_USAGE, "cannot read %s: %s; %s", path, g_strerror(cause),
                    cause == EACCES ? "run as a user who may read it" : "name the configuration file with -c FILE");
    if (size > LARGEST_FILE_BYTES)
        return fail(error, ERROR_USAGE, "%s is over 4MB; is it the configuration file?", path);
    return ini_file_parse(path, text, size, sections, error);
}
