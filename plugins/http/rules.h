/* Rules say what an answer means: a list of statuses, then an optional regular expression on the body. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

/* One for each ini key that takes a rule. */
typedef enum RuleKind {
    RULE_CONFIRM = 1 << 0,
    RULE_DUPLICATE = 1 << 1,
    RULE_REJECT = 1 << 2,
    RULE_RETRY = 1 << 3,
    RULE_UNAVAILABLE = 1 << 4,
    RULE_LOGIN = 1 << 5,
    RULE_FOUND = 1 << 6,
    RULE_ABSENT = 1 << 7,
} RuleKind;

typedef enum BodyExtent {
    BODY_WHOLE,
    BODY_OVER_LIMIT, /* It went on past `response_limit`. */
    BODY_BROKEN_OFF, /* It stalled, lost its connection or could not be decompressed. */
} BodyExtent;

typedef struct HttpBody {
    outboxd_bytes bytes;
    BodyExtent extent;
} HttpBody;

typedef struct RuleSet {
    GPtrArray *rules; /* In file order. */
    unsigned kinds;   /* Those that occur. */
} RuleSet;

typedef struct RuleMatch {
    RuleKind kind;     /* 0 if no rule matched. */
    const char *label; /* Names the rule without quoting it: "reject_if", "reject_if #2". NULL if none applied. */
    bool by_body;      /* The rule has an expression, so it is more than a status that matched. */
    /* Why it is not known whether that rule matches, as words to stand before its label. Then `kind` is 0. */
    const char *undecided;
} RuleMatch;

/* Reads the section's rules. Returns false after `fail`. Either way, call rules_clear. */
bool rules_read(RuleSet *set, const outboxd_host *host);
void rules_clear(RuleSet *set);

/* The first rule of one of `kinds` that matches, or of which this body does not tell. */
RuleMatch rules_match(const RuleSet *set, unsigned kinds, long status, HttpBody body);

/* Compiles an option's expression for use on response bodies. Returns NULL after `fail`. */
GRegex *rules_compile_pattern(const outboxd_host *host, const char *option, const char *pattern);
