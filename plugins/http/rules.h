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

typedef struct RuleSet {
    GPtrArray *rules; /* In file order. */
    unsigned kinds;   /* Those that occur. */
} RuleSet;

typedef struct RuleMatch {
    RuleKind kind;     /* 0 if no rule matched. */
    const char *label; /* Names the rule without quoting it: "reject_if", "reject_if #2". NULL if none applied. */
    bool undecided;    /* The rule's expression gave up on this body, so `kind` is 0. */
} RuleMatch;

/* Reads the section's rules. Returns false after `fail`. Either way, call rules_clear. */
bool rules_read(RuleSet *set, const outboxd_host *host);
void rules_clear(RuleSet *set);

/* The first rule of one of `kinds` that matches. */
RuleMatch rules_match(const RuleSet *set, unsigned kinds, long status, outboxd_bytes body);

/* Compiles an option's expression for use on response bodies. Returns NULL after `fail`. */
GRegex *rules_compile_pattern(const outboxd_host *host, const char *option, const char *pattern);
