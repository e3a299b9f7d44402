#include "verdict.h"

enum {
    REFUSAL_RULES = RULE_REJECT | RULE_RETRY | RULE_UNAVAILABLE,
    SEND_RULES = RULE_CONFIRM | RULE_DUPLICATE | RULE_LOGIN | REFUSAL_RULES,
    LOOKUP_RULES = RULE_FOUND | RULE_ABSENT,
};

static bool is_success(long status)
{
    return status / 100 == 2;
}

static void note(HttpVerdict *self, const char *text)
{
    g_strlcat(self->summary, text, sizeof self->summary);
}

/* Starts as "unavailable", the verdict that neither loses an event nor charges it. */
static void begin(HttpVerdict *self, const char *step, const HttpAnswer *answer, const RuleMatch *match)
{
    self->meaning = MEANS_VERDICT;
    self->result = (outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = self->summary, .response = answer->body};
    if (answer->failure) {
        g_snprintf(self->summary, sizeof self->summary, "%s%s: %s", step,
                   answer->failure == HTTP_UNREACHABLE ? "cannot connect" : "no answer", answer->cause);
        return;
    }
    g_snprintf(self->summary, sizeof self->summary, "%sHTTP %ld", step, answer->status);
    if (answer->truncated)
        note(self, " (cut at response_limit)");
    if (match->label) {
        note(self, match->undecided ? ", which is too complex for the expression of " : " matches ");
        note(self, match->label);
    } else if (answer->status / 100 == 3) {
        note(self, ": redirects are not followed; if it has moved, correct the URL");
    }
}

static bool asks_for_pause(const HttpAnswer *answer)
{
    return answer->status == 429 || (answer->status >= 400 && answer->retry_after_ms > 0);
}

static void throttle_if_asked(HttpVerdict *self, const HttpAnswer *answer)
{
    if (!asks_for_pause(answer))
        return;
    self->result.verdict = OUTBOXD_THROTTLED;
    self->result.retry_after_ms = answer->retry_after_ms;
}

static bool token_is_stale(const HttpAnswer *answer, const RuleMatch *match)
{
    return match->kind == RULE_LOGIN || (!match->label && answer->status == 401);
}

static outboxd_verdict verdict_of_rule(RuleKind kind)
{
    switch (kind) {
    case RULE_CONFIRM:
    case RULE_DUPLICATE:
        return OUTBOXD_CONFIRMED;
    case RULE_REJECT:
        return OUTBOXD_REJECTED;
    case RULE_UNAVAILABLE:
    case RULE_LOGIN:
        return OUTBOXD_UNAVAILABLE;
    default:
        return OUTBOXD_FAILED;
    }
}

static outboxd_verdict verdict_of_status(long status, bool refused_before)
{
    switch (status) {
    case 401:
    case 407:
    case 502:
    case 503:
    case 504:
        return OUTBOXD_UNAVAILABLE;
    case 408:
    case 409:
        return OUTBOXD_FAILED;
    case 403:
    case 404:
        /* Two in a row point at a revoked key or a wrong URL rather than at the events. */
        return refused_before ? OUTBOXD_FAILED : OUTBOXD_REJECTED;
    default:
        if (is_success(status))
            return OUTBOXD_CONFIRMED;
        return status / 100 == 4 ? OUTBOXD_REJECTED : OUTBOXD_FAILED;
    }
}

/* With a lookup, doubt costs one request. Without one it may cost a dead letter, so a clear "no" is believed. */
static bool may_have_acted(const HttpAnswer *answer, const RuleMatch *match, bool looks_up)
{
    if (answer->failure)
        return answer->sent;
    if (match->undecided)
        return true;
    if (answer->status / 100 == 4 || match->kind == RULE_REJECT || match->kind == RULE_LOGIN)
        return false;
    if (looks_up)
        return true;
    if (answer->status >= 500)
        return answer->status != 503 && match->kind != RULE_UNAVAILABLE;
    return !match->kind && (is_success(answer->status) || answer->status == 303);
}

/* The connection or a gateway gave up on the request, which says nothing of the server behind them. */
static bool may_still_run(const HttpAnswer *answer)
{
    return answer->failure ? answer->sent : answer->status == 502 || answer->status == 504;
}

void verdict_of_send(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer, bool *refused_before)
{
    RuleMatch match = rules_match(&settings->rules, SEND_RULES, answer->status, answer->body);
    outboxd_result *result = &verdict->result;
    begin(verdict, "", answer, &match);

    if (answer->failure) {
        result->verdict = answer->failure == HTTP_UNREACHABLE ? OUTBOXD_UNAVAILABLE : OUTBOXD_FAILED;
    } else if (match.label) {
        result->verdict = verdict_of_rule(match.kind);
    } else if (is_success(answer->status) && (settings->rules.kinds & RULE_CONFIRM)) {
        result->verdict = OUTBOXD_FAILED;
        note(verdict, " does not match confirm_if");
    } else {
        result->verdict = verdict_of_status(answer->status, *refused_before);
    }
    if (!answer->failure)
        *refused_before = answer->status == 403 || answer->status == 404;
    if (!match.label || match.kind == RULE_UNAVAILABLE)
        throttle_if_asked(verdict, answer);

    if (match.kind == RULE_DUPLICATE)
        verdict->meaning = MEANS_DUPLICATE;
    else if (token_is_stale(answer, &match))
        verdict->meaning = MEANS_STALE_TOKEN;

    bool looks_up = settings->lookup.url != NULL;
    result->may_have_arrived = result->verdict != OUTBOXD_CONFIRMED && may_have_acted(answer, &match, looks_up);
    /* Until the request has had its time, "absent" may only mean "not yet". */
    if (looks_up && result->may_have_arrived && may_still_run(answer))
        result->retry_after_ms = MAX(settings->host->timeout_ms - answer->elapsed_ms, result->retry_after_ms);
}

/* A wrong "found" loses the event, so by default a 2xx must not look like a refusal or a maintenance page. */
static void judge_lookup_status(HttpVerdict *self, const RuleSet *rules, const HttpAnswer *answer)
{
    if (answer->status == 404 && !(rules->kinds & RULE_ABSENT)) {
        self->meaning = MEANS_ABSENT;
    } else if (!is_success(answer->status) || (rules->kinds & RULE_FOUND)) {
        note(self, " says neither found nor absent");
    } else if (answer->is_html || rules_match(rules, REFUSAL_RULES, answer->status, answer->body).label) {
        note(self, " is a web page or a refusal; if it means found or absent, set found_if or absent_if");
    } else {
        self->result.verdict = OUTBOXD_CONFIRMED;
    }
}

void verdict_of_lookup(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer)
{
    const RuleSet *rules = &settings->rules;
    RuleMatch match = rules_match(rules, LOOKUP_RULES | RULE_LOGIN | RULE_UNAVAILABLE, answer->status, answer->body);
    begin(verdict, "lookup: ", answer, &match);

    if (match.kind == RULE_FOUND)
        verdict->result.verdict = OUTBOXD_CONFIRMED;
    else if (match.kind == RULE_ABSENT)
        verdict->meaning = MEANS_ABSENT;
    else if (token_is_stale(answer, &match))
        verdict->meaning = MEANS_STALE_TOKEN;
    else if (asks_for_pause(answer))
        throttle_if_asked(verdict, answer);
    else if (!answer->failure && !match.label)
        judge_lookup_status(verdict, rules, answer);
    verdict->result.may_have_arrived = verdict->result.verdict != OUTBOXD_CONFIRMED;
}

void verdict_of_login(HttpVerdict *verdict, const HttpAnswer *answer, const char *fault)
{
    begin(verdict, "login: ", answer, &(RuleMatch){0});
    verdict->result.response = (outboxd_bytes){0}; /* It may hold a token, or echo the credentials. */
    throttle_if_asked(verdict, answer);
    if (fault)
        note(verdict, fault);
    else if (answer->status / 100 == 4 && !asks_for_pause(answer))
        note(verdict, "; check login_url and the credentials");
}
