#include "config/section.h"

#include "base/template.h"
#include "base/text.h"
#include "config/substitute.h"
#include "config/units.h"

static void setting_free(void *data)
{
    Setting *setting = data;
    g_free((char *)setting->public.name);
    g_free((char *)setting->public.value);
    g_free(setting->written);
    g_free(setting);
}

Section *section_new(const char *kind, const char *name, const char *file, int line)
{
    Section *section = g_new(Section, 1);
    *section = (Section){.kind = g_ascii_strdown(kind, -1),
                         .name = g_strdup(name),
                         .file = g_strdup(file),
                         .line = line,
                         .settings = g_ptr_array_new_with_free_func(setting_free),
                         .tables = g_ptr_array_new()};
    return section;
}

void section_free(Section *section)
{
    g_free(section->kind);
    g_free(section->name);
    g_free(section->file);
    g_ptr_array_unref(section->settings);
    g_ptr_array_unref(section->tables);
    g_free(section);
}

void section_add(Section *section, const char *key, const char *written, int line)
{
    char *name = g_strdup(key);
    for (char *c = name; *c && *c != '.'; c++)
        *c = g_ascii_tolower(*c);
    Setting *setting = g_new(Setting, 1);
    *setting = (Setting){.public.name = name, .written = g_strdup(written), .line = line};
    g_ptr_array_add(section->settings, setting);
}

static bool fail_at(const Section *section, const Setting *setting, GError **error, const char *message)
{
    return fail(error, ERROR_USAGE, "%s:%d: [%s%s%s]%s%s: %s", section->file, setting ? setting->line : section->line,
                section->kind, section->name ? " " : "", section->name ? section->name : "", setting ? " " : "",
                setting ? setting->public.name : "", message);
}

bool section_fail(const Section *section, const char *key, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail_at(section, key ? section_find(section, key) : NULL, error, message);
}

static const outboxd_option *find_option(const outboxd_option *options, const char *key)
{
    for (; options->name; options++) {
        size_t stem = strcspn(options->name, "*");
        if (g_ascii_strncasecmp(key, options->name, stem) == 0 && !options->name[stem] == !key[stem])
            return options;
    }
    return NULL;
}

static int word_index(const char *words, const char *word)
{
    g_auto(GStrv) list = g_strsplit(words ? words : "", " ", -1);
    for (int i = 0; list[i]; i++) {
        if (g_ascii_strcasecmp(list[i], word) == 0)
            return i;
    }
    return -1;
}

static PlaceholderResult refuse_unknown_placeholder(GString *out, const char *name, void *words)
{
    if (word_index("id topic key type", name) >= 0 || word_index(words, name) >= 0 ||
        g_str_has_prefix(name, "header.") || name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_.-")])
        return PLACEHOLDER_UNKNOWN;
    g_string_assign(out, name);
    return PLACEHOLDER_FAILED;
}

/* Returns what is wrong with `text`, without quoting it, or NULL. */
static char *parse_value(const outboxd_option *option, const char *text, int64_t *number)
{
    switch (option->type) {
    case OUTBOXD_INTEGER:
        return g_ascii_string_to_signed(text, 10, 0, INT32_MAX, number, NULL)
                   ? NULL
                   : g_strdup_printf("expected a whole number from 0 to %d", INT32_MAX);
    case OUTBOXD_BOOLEAN:
        *number = word_index("false true no yes off on 0 1", text) % 2;
        return *number >= 0 ? NULL : g_strdup("expected true or false");
    case OUTBOXD_DURATION:
        return units_parse_duration(text, number) ? NULL : g_strdup("expected a duration such as 250ms, 30s or 24h");
    case OUTBOXD_SIZE:
        return units_parse_size(text, number) ? NULL : g_strdup("expected a size such as 64KB or 32MB");
    case OUTBOXD_CHOICE:
        *number = word_index(option->words, text);
        return *number >= 0 ? NULL : g_strconcat("expected one of: ", option->words, NULL);
    default:
        return NULL;
    }
}

/* Looks at the value as written: braces inside a substituted secret are no typing mistake. */
static char *check_placeholders(const Setting *setting)
{
    const outboxd_option *option = setting->option;
    g_autoptr(GString) text = g_string_new(setting->written);
    g_string_replace(text, "${", "", 0);
    g_autoptr(GString) name = g_string_new(NULL);
    if (template_expand(name, text->str, refuse_unknown_placeholder, (char *)option->words))
        return NULL;
    return g_strdup_printf("{%s} is no placeholder; the known ones are: id topic key type header.NAME %s",
                           option->flags & OUTBOXD_SECRET ? "..." : name->str, option->words ? option->words : "");
}

static bool bind_setting(const Section *section, Setting *setting, GError **error)
{
    const outboxd_option *option = setting->option;
    g_autofree char *problem = NULL;
    const Setting *first = section_find(section, setting->public.name);
    if (first != setting && !(option->flags & OUTBOXD_REPEATABLE)) {
        problem = g_strdup_printf("already set on line %d; remove one of the two", first->line);
        return fail_at(section, setting, error, problem);
    }
    g_autoptr(GError) cause = NULL;
    char *value = substitute(setting->written, section->file, &cause);
    if (!value)
        return fail_at(section, setting, error, cause->message);
    setting->public.value = value;
    if (!*value && (option->flags & OUTBOXD_REQUIRED))
        return fail_at(section, setting, error, "needs a value");
    for (char *c = value; option->type == OUTBOXD_CHOICE && *c; c++)
        *c = g_ascii_tolower(*c);
    problem =
        option->type == OUTBOXD_TEMPLATE ? check_placeholders(setting) : parse_value(option, value, &setting->number);
    return !problem || fail_at(section, setting, error, problem);
}

bool section_bind(Section *section, const outboxd_option *options, GError **error)
{
    if (!options || g_ptr_array_find(section->tables, options, NULL))
        return true;
    g_ptr_array_add(section->tables, (void *)options);
    for (unsigned i = 0; i < section->settings->len; i++) {
        Setting *setting = section->settings->pdata[i];
        if (setting->option || !(setting->option = find_option(options, setting->public.name)))
            continue;
        setting->table = options;
        if (!bind_setting(section, setting, error))
            return false;
    }
    return true;
}

bool section_check_complete(const Section *section, GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    const outboxd_option *missing = NULL;
    for (unsigned i = 0; i < section->tables->len; i++) {
        for (const outboxd_option *option = section->tables->pdata[i]; option->name; option++) {
            g_ptr_array_add(known, (char *)option->name);
            if (!missing && (option->flags & OUTBOXD_REQUIRED) && !section_find(section, option->name))
                missing = option;
        }
    }
    for (unsigned i = 0; i < section->settings->len; i++) {
        const Setting *setting = section->settings->pdata[i];
        if (!setting->option)
            return section_fail(section, setting->public.name, error, "unknown key; the nearest known is %s",
                                known->len ? text_nearest(setting->public.name, known) : "none");
    }
    return !missing || section_fail(section, NULL, error, "add the line `%s = ...` (%s)", missing->name,
                                    missing->help ? missing->help : "it is required");
}

const Setting *section_find(const Section *section, const char *key)
{
    for (unsigned i = 0; i < section->settings->len; i++) {
        const Setting *setting = section->settings->pdata[i];
        if (g_ascii_strcasecmp(setting->public.name, key) == 0)
            return setting;
    }
    return NULL;
}

static const outboxd_option *find_default(const Section *section, const char *key)
{
    for (unsigned i = 0; i < section->tables->len; i++) {
        const outboxd_option *option = find_option(section->tables->pdata[i], key);
        if (option)
            return option->default_value ? option : NULL;
    }
    return NULL;
}

const char *section_text(const Section *section, const char *key)
{
    const Setting *setting = section_find(section, key);
    if (setting)
        return setting->public.value;
    const outboxd_option *option = find_default(section, key);
    return option ? option->default_value : NULL;
}

int64_t section_number(const Section *section, const char *key)
{
    const Setting *setting = section_find(section, key);
    if (setting)
        return setting->number;
    int64_t number = 0;
    const outboxd_option *option = find_default(section, key);
    if (option)
        g_free(parse_value(option, option->default_value, &number));
    return number;
}

bool section_require(const Section *section, const char *key, int64_t least, const char *least_text, GError **error)
{
    const Setting *setting = section_find(section, key);
    return !setting || setting->number >= least || section_fail(section, key, error, "must be at least %s", least_text);
}

bool section_equal(const Section *section, const Section *other)
{
    bool equal = g_strcmp0(section->name, other->name) == 0 && section->settings->len == other->settings->len;
    for (unsigned i = 0; equal && i < section->settings->len; i++) {
        const Setting *ours = section->settings->pdata[i], *theirs = other->settings->pdata[i];
        equal = g_str_equal(ours->public.name, theirs->public.name) &&
                g_strcmp0(ours->public.value, theirs->public.value) == 0;
    }
    return equal;
}
