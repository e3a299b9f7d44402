#include "rules.h"

#include <string.h>

enum {
    STATUS_DIGITS = 3,
    STATUS_END = 600,
};

typedef struct Rule {
    RuleKind kind;
    char *label;
    bool statuses[STATUS_END];
    GRegex *pattern; /* NULL: any body. */
} Rule;

static const struct {
    const char *option;
    RuleKind kind;
} RULE_OPTIONS[] = {
    {"confirm_if", RULE_CONFIRM}, {"duplicate_if", RULE_DUPLICATE},     {"reject_if", RULE_REJECT},
    {"retry_if", RULE_RETRY},     {"unavailable_if", RULE_UNAVAILABLE}, {"login_if", RULE_LOGIN},
    {"found_if", RULE_FOUND},     {"absent_if", RULE_ABSENT},
};

static const char SEPARATORS[] = ", \t";

static void rule_free(void *data)
{
    Rule *self = data;
    g_clear_pointer(&self->pattern, g_regex_unref);
    g_free(self->label);
    g_free(self);
}

/* Marks the statuses that the word at `text` stands for ("409", "4xx"). Returns false if it is no status. */
static bool read_status(Rule *self, const char *text)
{
    if (strcspn(text, SEPARATORS) != STATUS_DIGITS || text[0] < '2' || text[0] > '5')
        return false;
    int first = (text[0] - '0') * 100;
    int count = 100;
    if (g_ascii_isdigit(text[1]) && g_ascii_isdigit(text[2])) {
        first += (text[1] - '0') * 10 + (text[2] - '0');
        count = 1;
    } else if (g_ascii_strncasecmp(text + 1, "xx", 2) != 0) {
        return false;
    }
    for (int status = first; status < first + count; status++)
        self->statuses[status] = true;
    return true;
}

GRegex *rules_compile_pattern(const outboxd_host *host, const char *option, const char *pattern)
{
    /* Raw, because a body need not be UTF-8 and may have been cut inside a character. */
    g_autoptr(GError) error = NULL;
    GRegex *regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_DOTALL, 0, &error);
    if (!regex)
        host->fail(host, option, "%s holds no valid regular expression: %s", option, error->message);
    return regex;
}

static bool read_rule(Rule *self, const outboxd_host *host, const outboxd_setting *setting)
{
    const char *rest = setting->value;
    while (read_status(self, rest)) {
        rest += STATUS_DIGITS;
        rest += strspn(rest, SEPARATORS);
    }
    if (rest == setting->value) {
        host->fail(host, setting->name,
                   "%s must start with statuses from 200 to 599, such as \"409\" or \"200, 4xx\"; "
                   "a regular expression for the body may follow",
                   setting->name);
        return false;
    }
    if (!*rest)
        return true;
    self->pattern = rules_compile_pattern(host, setting->name, rest);
    return self->pattern != NULL;
}

bool rules_read(RuleSet *set, const outboxd_host *host)
{
    unsigned counts[G_N_ELEMENTS(RULE_OPTIONS)] = {0};
    *set = (RuleSet){.rules = g_ptr_array_new_with_free_func(rule_free)};

    const outboxd_setting *setting;
    for (size_t index = 0; (setting = host->setting(host, index)); index++) {
        for (size_t i = 0; i < G_N_ELEMENTS(RULE_OPTIONS); i++) {
            if (strcmp(setting->name, RULE_OPTIONS[i].option) != 0)
                continue;
            Rule *added = g_new0(Rule, 1);
            added->kind = RULE_OPTIONS[i].kind;
            added->label =
                ++counts[i] > 1 ? g_strdup_printf("%s #%u", setting->name, counts[i]) : g_strdup(setting->name);
            g_ptr_array_add(set->rules, added);
            set->kinds |= added->kind;
            if (!read_rule(added, host, setting))
                return false;
        }
    }
    return true;
}

void rules_clear(RuleSet *set)
{
    g_clear_pointer(&set->rules, g_ptr_array_unref);
}

RuleMatch rules_match(const RuleSet *set, unsigned kinds, long status, outboxd_bytes body)
{
    if (status <= 0 || status >= STATUS_END)
        return (RuleMatch){0};
    for (guint i = 0; i < set->rules->len; i++) {
        const Rule *candidate = set->rules->pdata[i];
        if (!(candidate->kind & kinds) || !candidate->statuses[status])
            continue;
        g_autoptr(GError) error = NULL;
        if (!candidate->pattern ||
            g_regex_match_full(candidate->pattern, body.data, (gssize)body.size, 0, 0, NULL, &error))
            return (RuleMatch){.kind = candidate->kind, .label = candidate->label};
        if (error)
            return (RuleMatch){.label = candidate->label, .undecided = true};
    }
    return (RuleMatch){0};
}
