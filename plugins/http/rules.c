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
    GRegex *pattern;  /* NULL: any body. */
    bool looks_ahead; /* More of the body could undo a match. */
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
    self->looks_ahead = g_regex_match_simple("\\(\\?!|\\$|\\\\[bBzZ]", rest, G_REGEX_RAW, 0);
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

static RuleMatch rule_match(const Rule *self, HttpBody body)
{
    if (!self->pattern)
        return (RuleMatch){.kind = self->kind, .label = self->label};
    /* Where the body was cut is not its end: "1001\b" must not match the start of 10012. */
    GRegexMatchFlags flags = body.extent != BODY_WHOLE && self->looks_ahead ? G_REGEX_MATCH_PARTIAL_HARD : 0;
    g_autoptr(GError) error = NULL;
    if (g_regex_match_full(self->pattern, body.bytes.data, (gssize)body.bytes.size, 0, flags, NULL, &error))
        return (RuleMatch){.kind = self->kind, .label = self->label, .by_body = true};
    if (error)
        return (RuleMatch){.label = self->label, .undecided = ", which is too complex for the expression of "};
    return (RuleMatch){0};
}

RuleMatch rules_match(const RuleSet *set, unsigned kinds, long status, HttpBody body)
{
    RuleMatch unread = {0}; /* The first rule that the rest of the body might have matched. */
    if (status <= 0 || status >= STATUS_END)
        return unread;
    for (guint i = 0; i < set->rules->len; i++) {
        const Rule *candidate = set->rules->pdata[i];
        if (!(candidate->kind & kinds) || !candidate->statuses[status])
            continue;
        RuleMatch match = rule_match(candidate, body);
        /* A long answer is judged by what its beginning says, but never by what that leaves unsaid. */
        if (match.label)
            return !unread.label || (match.by_body && body.extent == BODY_OVER_LIMIT) ? match : unread;
        if (body.extent != BODY_WHOLE && !unread.label)
            unread = (RuleMatch){.label = candidate->label, .undecided = ", which is too little to decide "};
    }
    return unread;
}
