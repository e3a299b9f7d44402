#include "pattern.h"

#include "fields.h"

#include <string.h>

typedef struct Piece {
    PatternSource source;
    bool optional;
    char *text;  /* The literal, or the name of the header or field. */
    char **path; /* `text`, split at its dots; or a header's names, split at the bars. */
} Piece;

struct Pattern {
    GArray *pieces;
    unsigned sources;
};

/* A name that ends in a dot takes an argument. */
static const struct {
    const char *name;
    PatternSource source;
} placeholders[] = {
    {"body", PATTERN_BODY},  {"body_sha256", PATTERN_BODY_SHA256}, {"header.", PATTERN_HEADER}, {"json.", PATTERN_JSON},
    {"form.", PATTERN_FORM}, {"timestamp", PATTERN_TIMESTAMP},     {"secret", PATTERN_SECRET},  {"salt", PATTERN_SALT},
};

static bool parse_placeholder(const char *start, size_t size, Piece *out)
{
    bool optional = size > 0 && start[size - 1] == '?';
    g_autofree char *name = g_strndup(start, size - optional);
    for (size_t i = 0; i < G_N_ELEMENTS(placeholders); i++) {
        if (!g_str_has_prefix(name, placeholders[i].name))
            continue;
        const char *argument = name + strlen(placeholders[i].name);
        if (g_str_has_suffix(placeholders[i].name, ".") != (*argument != '\0'))
            continue;
        *out = (Piece){.source = placeholders[i].source,
                       .optional = optional || placeholders[i].source == PATTERN_BODY,
                       .text = g_strdup(argument),
                       .path = g_strsplit(argument, placeholders[i].source == PATTERN_HEADER ? "|" : ".", 0)};
        return true;
    }
    return false;
}

static void piece_clear(void *data)
{
    Piece *self = data;
    g_free(self->text);
    g_strfreev(self->path);
}

Pattern *pattern_parse(const char *text)
{
    Pattern *self = g_new0(Pattern, 1);
    self->pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    g_array_set_clear_func(self->pieces, piece_clear);
    while (*text != '\0') {
        Piece next = {0};
        if (*text == '{') {
            size_t size = strcspn(++text, "{}");
            if (text[size] != '}' || !parse_placeholder(text, size, &next)) {
                pattern_free(self);
                return NULL;
            }
            text += size + 1;
        } else {
            next.text = g_strndup(text, strcspn(text, "{"));
            text += strlen(next.text);
        }
        self->sources |= next.source;
        g_array_append_val(self->pieces, next);
    }
    return self;
}

void pattern_free(Pattern *self)
{
    if (self == NULL)
        return;
    g_array_unref(self->pieces);
    g_free(self);
}

bool pattern_uses(const Pattern *self, unsigned sources)
{
    return (self->sources & sources) != 0;
}

bool pattern_uses_header(const Pattern *self, const char *name)
{
    for (guint i = 0; i < self->pieces->len; i++) {
        const Piece *each = &g_array_index(self->pieces, Piece, i);
        for (char **known = each->path; each->source == PATTERN_HEADER && *known != NULL; known++)
            if (g_ascii_strcasecmp(*known, name) == 0)
                return true;
    }
    return false;
}

static void append_text(GString *out, const char *text)
{
    if (text != NULL)
        g_string_append(out, text);
}

/* Of a repeated header the last counts, as it does in the stored ones. */
static const char *find_header(const PatternValues *values, char *const *names)
{
    for (; *names != NULL; names++)
        for (size_t i = values->header_count; i-- > 0;)
            if (g_ascii_strcasecmp(values->headers[i].name, *names) == 0)
                return values->headers[i].value;
    return NULL;
}

static void append_piece(const Piece *self, const PatternValues *values, GString *out)
{
    switch (self->source) {
    case PATTERN_BODY:
        g_string_append_len(out, values->body.data, (gssize)values->body.size);
        break;
    case PATTERN_BODY_SHA256: {
        g_autofree char *hash =
            g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)values->body.data, values->body.size);
        append_text(out, hash);
        break;
    }
    case PATTERN_HEADER:
        append_text(out, find_header(values, self->path));
        break;
    case PATTERN_JSON:
        json_field(values->body, (const char *const *)self->path, out);
        break;
    case PATTERN_FORM:
        form_field(values->body, self->text, out);
        break;
    case PATTERN_TIMESTAMP:
        append_text(out, values->timestamp);
        break;
    case PATTERN_SECRET:
        append_text(out, values->secret);
        break;
    case PATTERN_SALT:
        append_text(out, values->salt);
        break;
    default:
        append_text(out, self->text);
        break;
    }
}

GString *pattern_fill(const Pattern *self, const PatternValues *values)
{
    g_autoptr(GString) out = g_string_new(NULL);
    for (guint i = 0; i < self->pieces->len; i++) {
        const Piece *each = &g_array_index(self->pieces, Piece, i);
        size_t before = out->len;
        append_piece(each, values, out);
        if (out->len == before && !each->optional)
            return NULL;
    }
    return g_steal_pointer(&out);
}
