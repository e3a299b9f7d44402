#include "verdict.h"

#include <string.h>

enum {
    REFUSAL_RULES = RULE_REJECT | RULE_RETRY | RULE_UNAVAILABLE,
    SEND_RULES = RULE_CONFIRM | RULE_DUPLICATE | RULE_LOGIN | REFUSAL_RULES,
    LOOKUP_RULES = RULE_FOUND | RULE_ABSENT | RULE_LOGIN | RULE_UNAVAILABLE,
};

enum {
    /* A gateway waits a second or more before it gives up on the server behind it. */
    GATEWAY_PATIENCE_MS = 900,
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
    self->authorized = false;
    self->result = (outboxd_result){.verdict = OUTBOXD_UNAVAILABLE,
                                    .summary = self->summary,
                                    .response = answer->body.bytes,
                                    .login_refused = answer->proxy_refused_login};
    if (answer->failure) {
        g_snprintf(self->summary, sizeof self->summary, "%s%s: %s", step,
                   answer->failure == HTTP_UNREACHABLE ? "cannot connect" : "no answer", answer->cause);
        return;
    }
    g_snprintf(self->summary, sizeof self->summary, "%sHTTP %ld", step, answer->status);
    if (answer->body.extent == BODY_OVER_LIMIT) {
        note(self, " (cut at response_limit)");
    } else if (answer->body.extent == BODY_BROKEN_OFF) {
        note(self, " (cut short: ");
        note(self, answer->cause);
        note(self, ")");
    }
    if (match->label) {
        note(self, match->undecided ? match->undecided : " matches ");
        note(self, match->label);
    } else if (answer->status / 100 == 3) {
        note(self, ": redirects are not followed; if it has moved, correct the URL");
    } else if (answer->proxy_refused_login) {
        note(self, "; check the user and password in proxy");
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

static void judge_credentials(HttpVerdict *self, const HttpAnswer *answer, const RuleMatch *match)
{
    if (match->kind == RULE_LOGIN || (!match->kind && answer->status == 401))
        self->meaning = MEANS_UNAUTHORIZED;
    else if (!answer->failure)
        self->authorized = is_success(answer->status) || match->by_body || (answer->status < 500 && !answer->is_page);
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

static outboxd_verdict verdict_of_status(long status, const SendHistory *history)
{
    switch (status) {
    case 401: /* These concern the account, the URL or the way there, and never one event. */
    case 402:
    case 405:
    case 407:
    case 410:
    case 421:
    case 423:
    case 425:
    case 502:
    case 503:
    case 504:
    case 511:
        return OUTBOXD_UNAVAILABLE;
    case 408:
    case 409:
        return OUTBOXD_FAILED;
    case 403:
    case 404:
        /* Two in a row point at a revoked key or a wrong URL rather than at the events. */
        return history->refused_last ? OUTBOXD_FAILED : OUTBOXD_REJECTED;
    default:
        if (is_success(status))
            return OUTBOXD_CONFIRMED;
        return status / 100 == 4 ? OUTBOXD_REJECTED : OUTBOXD_FAILED;
    }
}

/* A 2xx that no rule has matched. */
static void judge_success(HttpVerdict *self, const HttpSettings *settings, const HttpAnswer *answer,
                          const SendHistory *history)
{
    self->result.verdict = OUTBOXD_FAILED;
    if (settings->rules.kinds & RULE_CONFIRM) {
        note(self, " does not match confirm_if");
    } else if (answer->is_page && settings->lookup.url) {
        self->meaning = MEANS_UNCLEAR;
        note(self, " is a web page; if that confirms an event, say so with confirm_if");
    } else if (answer->is_page && settings->has_one_url && history->confirmed_plainly && !history->confirmed_by_page) {
        note(self, " is a web page, unlike the earlier confirms; if it confirms an event, say so with confirm_if");
    } else {
        self->result.verdict = OUTBOXD_CONFIRMED;
    }
}

static void judge_send(HttpVerdict *self, const HttpSettings *settings, const HttpAnswer *answer,
                       const RuleMatch *match, const SendHistory *history)
{
    outboxd_result *result = &self->result;
    if (answer->failure) {
        result->verdict = answer->failure == HTTP_UNREACHABLE ? OUTBOXD_UNAVAILABLE : OUTBOXD_FAILED;
    } else if (match->kind) {
        result->verdict = verdict_of_rule(match->kind);
    } else if (match->undecided) {
        bool is_outage = verdict_of_status(answer->status, history) == OUTBOXD_UNAVAILABLE;
        result->verdict = is_outage ? OUTBOXD_UNAVAILABLE : OUTBOXD_FAILED;
    } else if (is_success(answer->status)) {
        judge_success(self, settings, answer, history);
    } else {
        result->verdict = verdict_of_status(answer->status, history);
        if (answer->status == 405 || answer->status == 410)
            note(self, "; unless that is a maintenance page, check url and method");
    }
    if (!match->kind || match->kind == RULE_UNAVAILABLE)
        throttle_if_asked(self, answer);
    result->may_be_outage =
        result->verdict == OUTBOXD_REJECTED && !match->kind && answer->status != 413 && answer->status != 422;

    bool broke_off = answer->body.extent == BODY_BROKEN_OFF;
    if (broke_off && settings->keeps_replies && result->verdict == OUTBOXD_CONFIRMED && match->kind != RULE_DUPLICATE) {
        result->verdict = OUTBOXD_FAILED;
        note(self, ", and reply_inbox needs the whole answer");
    }
    if (match->kind == RULE_DUPLICATE)
        self->meaning = MEANS_DUPLICATE;
    else if (answer->failure == HTTP_CUT_OFF || (broke_off && result->verdict == OUTBOXD_FAILED))
        self->meaning = MEANS_UNCLEAR;
}

/* Whether it may be a gateway's page in place of a 502 or 504. With `error_page`, nginx gives such a page any status,
 * and by default a POST gets 405, or 404 if the page's file is missing. */
static bool may_hide_gateway_error(const HttpAnswer *answer, const RuleMatch *match)
{
    long status = answer->status;
    if (match->by_body && match->kind != RULE_UNAVAILABLE)
        return false;
    if (status / 100 == 3 || status == 405)
        return true;
    if (status / 100 == 5)
        return answer->elapsed_ms >= GATEWAY_PATIENCE_MS || (answer->is_page && status != 500);
    return answer->is_page && (is_success(status) || status == 403 || status == 404 || status == 410);
}

/* The connection or a gateway gave up on the request, which says nothing of the server behind them. Statuses from
 * 520 on are those that Cloudflare and other proxies have made up for that. */
static bool may_still_run(const HttpAnswer *answer, const RuleMatch *match)
{
    if (answer->failure)
        return answer->sent;
    return answer->status == 502 || answer->status == 504 || answer->status >= 520 ||
           answer->body.extent == BODY_BROKEN_OFF || may_hide_gateway_error(answer, match);
}

/* With a lookup, doubt costs one request. Without one it may cost a dead letter, so a prompt "no" is believed. */
static bool may_have_acted(const HttpAnswer *answer, const RuleMatch *match, bool looks_up)
{
    if (answer->failure)
        return answer->sent;
    if (match->kind == RULE_LOGIN)
        return false;
    bool is_slow = answer->elapsed_ms >= GATEWAY_PATIENCE_MS;
    if (may_hide_gateway_error(answer, match) && (looks_up || (is_slow && match->kind != RULE_UNAVAILABLE)))
        return true;
    if (match->kind == RULE_REJECT)
        return false;
    if (answer->status / 100 == 4)
        return match->undecided != NULL;
    if (looks_up)
        return true;
    if (answer->status >= 500)
        return answer->status != 503 && answer->status != 511 && match->kind != RULE_UNAVAILABLE;
    if (is_success(answer->status))
        return match->kind != RULE_RETRY && match->kind != RULE_UNAVAILABLE;
    return !match->kind && answer->status == 303;
}

static void remember(SendHistory *history, const HttpAnswer *answer, outboxd_verdict verdict)
{
    if (!answer->failure)
        history->refused_last = answer->status == 403 || answer->status == 404;
    if (verdict == OUTBOXD_CONFIRMED && answer->is_page)
        history->confirmed_by_page = true;
    else if (verdict == OUTBOXD_CONFIRMED)
        history->confirmed_plainly = true;
}

void verdict_of_send(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer, SendHistory *history)
{
    RuleMatch match = rules_match(&settings->rules, SEND_RULES, answer->status, answer->body);
    outboxd_result *result = &verdict->result;
    begin(verdict, "", answer, &match);
    judge_send(verdict, settings, answer, &match, history);
    judge_credentials(verdict, answer, &match);
    remember(history, answer, result->verdict);

    bool looks_up = settings->lookup.url != NULL;
    result->may_have_arrived = result->verdict != OUTBOXD_CONFIRMED && may_have_acted(answer, &match, looks_up);
    /* Until the request has had its time once more, "absent" may only mean "not yet". */
    if (looks_up && result->may_have_arrived && may_still_run(answer, &match))
        result->retry_after_ms = MAX(settings->host->timeout_ms, result->retry_after_ms);
}

/* A wrong "found" loses the event and a wrong "absent" sends it twice, so a status alone counts only if the answer
 * looks like the API's own. */
static void judge_lookup(HttpVerdict *self, const RuleSet *rules, const HttpAnswer *answer, const RuleMatch *match)
{
    bool found = match->kind == RULE_FOUND;
    bool absent =
        match->kind == RULE_ABSENT || (answer->status == 404 && !match->label && !(rules->kinds & RULE_ABSENT));
    if (!found && !absent) {
        if (!match->label)
            note(self, " says neither found nor absent");
        throttle_if_asked(self, answer);
    } else if (!match->by_body && answer->is_page) {
        note(self, ", but as a web page, which says neither found nor absent; check lookup_url, or give ");
        note(self, found ? "found_if" : "absent_if");
        note(self, " an expression that only the right page matches");
    } else if (found && !match->by_body && rules_match(rules, REFUSAL_RULES, answer->status, answer->body).by_body) {
        note(self, ", but it is a refusal too; give found_if an expression");
    } else if (!match->label && asks_for_pause(answer)) {
        throttle_if_asked(self, answer);
    } else if (found) {
        self->result.verdict = OUTBOXD_CONFIRMED;
    } else {
        self->meaning = MEANS_ABSENT;
    }
}

void verdict_of_lookup(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer)
{
    const RuleSet *rules = &settings->rules;
    RuleMatch match = rules_match(rules, LOOKUP_RULES, answer->status, answer->body);
    begin(verdict, "lookup: ", answer, &match);
    judge_credentials(verdict, answer, &match);

    /* The lookup's answer becomes the reply, and asking again costs little. */
    bool is_incomplete = answer->body.extent == BODY_BROKEN_OFF && (settings->keeps_replies || !match.by_body);
    if (!answer->failure && !is_incomplete && verdict->meaning != MEANS_UNAUTHORIZED)
        judge_lookup(verdict, rules, answer, &match);
    verdict->result.may_have_arrived = verdict->result.verdict != OUTBOXD_CONFIRMED;
}

/* APIs refuse a password with a 4xx, inside a 200 or with a SOAP fault. A gateway's page is no refusal. */
static bool login_was_refused(const HttpSettings *settings, const HttpAnswer *answer, TokenFault fault)
{
    long status = answer->status;
    RuleKind rule =
        rules_match(&settings->rules, RULE_LOGIN | RULE_RETRY | RULE_UNAVAILABLE, status, answer->body).kind;
    if (rule)
        return rule == RULE_LOGIN;
    if (status == 401 || status == 403 || answer->proxy_refused_login)
        return true;
    if (answer->failure || answer->is_page || answer->body.extent != BODY_WHOLE)
        return false;
    if (status == 500)
        return strstr(answer->body.bytes.data, "Fault>") != NULL;
    return status == 400 || status == 422 || status == 423 || (fault == TOKEN_MISSING && answer->body.bytes.size > 0);
}

void verdict_of_login(HttpVerdict *verdict, const HttpSettings *settings, const HttpAnswer *answer, TokenFault fault)
{
    begin(verdict, "login: ", answer, &(RuleMatch){0});
    verdict->result.response = (outboxd_bytes){0}; /* It may hold a token, or echo the credentials. */
    throttle_if_asked(verdict, answer);
    verdict->result.login_refused = !asks_for_pause(answer) && login_was_refused(settings, answer, fault);
    if (fault == TOKEN_UNUSABLE)
        note(verdict, " gave a token that is over 16 KB or is not plain text");
    else if (fault == TOKEN_MISSING)
        note(verdict, settings->token_pattern
                          ? " does not match login_token_pattern; check it and the credentials"
                          : " has no text at the JSON path login_token; check it and the credentials");
    else if (!answer->proxy_refused_login && !asks_for_pause(answer) &&
             (answer->status / 100 == 4 || verdict->result.login_refused))
        note(verdict, "; check login_url and the credentials");
}
