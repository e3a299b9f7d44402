/* Rules say what an answer means: a list of statuses, then an optional regular expression on the body. */
#ifndef OUTBOXD_HTTP_RULES_H
#define OUTBOXD_HTTP_RULES_H

#include <glib.h>
#include <outboxd/plugin.h>

/* One for each ini key that takes a rule. */
typedef enum rule_kind {
    RULE_CONFIRM = 1 << 0,
    RULE_DUPLICATE = 1 << 1,
    RULE_REJECT = 1 << 2,
    RULE_RETRY = 1 << 3,
    RULE_UNAVAILABLE = 1 << 4,
    RULE_LOGIN = 1 << 5,
    RULE_FOUND = 1 << 6,
    RULE_ABSENT = 1 << 7,
} rule_kind;

typedef struct rule_set {
    GPtrArray *rules; /* In file order. */
    unsigned kinds;   /* Those that occur. */
} rule_set;

typedef struct rule_match {
    rule_kind kind;    /* 0 if no rule matched. */
    const char *label; /* Names the rule without quoting it: "reject_if", "reject_if #2". NULL if none applied. */
    bool undecided;    /* The rule's expression gave up on this body, so `kind` is 0. */
} rule_match;

/* Reads the section's rules. Returns false after `fail`. Either way, call rules_clear. */
bool rules_read(rule_set *set, const outboxd_host *host);
void rules_clear(rule_set *set);

/* The first rule of one of `kinds` that matches. */
rule_match rules_match(const rule_set *set, unsigned kinds, long status, outboxd_bytes body);

/* Compiles an option's expression for use on response bodies. Returns NULL after `fail`. */
GRegex *rules_compile_pattern(const outboxd_host *host, const char *option, const char *pattern);

#endif
