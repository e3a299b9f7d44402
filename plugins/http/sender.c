/* Takes each event through the requests that lead to its verdict. Usually that is one send. With a lookup:
 *
 *     may have arrived --> ASK_FIRST --absent--> SEND --duplicate, or reply lost--> ASK_AFTER
 *
 * and "found" confirms it at either end. Each step first waits for a fresh token, if there is a login; all steps
 * share one login request. A step whose token is refused is repeated once with a new one.
 *
 * With a fixed password or key, each request is a login. So until one has been accepted, one request goes ahead as a
 * trial, and the others wait for its answer. */
#include "sender.h"

#include "credentials.h"
#include "url.h"
#include "verdict.h"

enum {
    /* Servers take a moment to refuse a password. A trial that takes longer is more likely a slow event. */
    LONGEST_TRIAL_US = 3 * G_USEC_PER_SEC,
    /* Time for the host to hear that the credentials were refused. */
    HOLD_US = G_USEC_PER_SEC,
};

typedef struct Delivery Delivery;

typedef struct Sender {
    const outboxd_host *host;
    HttpSettings *settings;
    HttpClient *client;
    GQueue deliveries; /* All that have no verdict yet. */
    SendHistory history;

    HttpCredentials credentials;
    HttpToken token;
    bool logging_in;
    const Delivery *trial; /* NULL: none is under way. */
    int64_t trial_ends_us;
    GQueue waiting; /* For the login or the trial. */
    /* Events that cross a refusal on its way to the host would each cost a login, so they are held and handed back. */
    GQueue held;
    int64_t hold_ends_us; /* 0: none are being held. */

    HttpVerdict last; /* Of the last login that failed, or of the lookup that `check` makes. */
    bool checking_lookup;
} Sender;

typedef enum DeliveryStep {
    ASK_FIRST,
    SEND,
    ASK_AFTER,
} DeliveryStep;

struct Delivery {
    Sender *sender;
    GList link; /* In sender->deliveries. */
    const outboxd_event *event;
    DeliveryStep step;
    CredentialUse use;
    HttpVerdict *unless_found; /* In ASK_AFTER: what the send came to. */
};

static void delivery_advance(Delivery *self);
static void delivery_request(Delivery *self);

static void delivery_free(Delivery *self)
{
    g_queue_unlink(&self->sender->deliveries, &self->link);
    if (self->unless_found)
        g_free((char *)self->unless_found->result.response.data);
    g_free(self->unless_found);
    g_free(self);
}

/* Once the event has been sent, only "found" can change what the send came to. */
static void delivery_end(Delivery *self, const outboxd_result *result)
{
    outboxd_result final = *result;
    if (self->unless_found && result->verdict != OUTBOXD_CONFIRMED)
        final = self->unless_found->result;
    if (result->login_refused) {
        final.verdict = OUTBOXD_UNAVAILABLE;
        final.summary = result->summary;
        final.login_refused = true;
        self->sender->hold_ends_us = g_get_monotonic_time() + HOLD_US;
    }
    const outboxd_host *host = self->sender->host;
    host->done(host, self->event, &final);
    delivery_free(self);
}

static void delivery_go_to(Delivery *self, DeliveryStep step)
{
    self->step = step;
    self->use.renewed = false;
    delivery_advance(self);
}

/* Ends the login or the trial. Those that waited for it share its `failure`, or go on if that is NULL. */
static void release_waiting(Sender *self, const outboxd_result *failure)
{
    self->logging_in = false;
    self->trial = NULL;
    for (Delivery *waiting; (waiting = g_queue_pop_head(&self->waiting));) {
        if (failure)
            delivery_end(waiting, failure);
        else
            delivery_request(waiting);
    }
}

/* Returns whether the step is being repeated with another token. */
static bool delivery_renew_token(Delivery *self)
{
    Sender *owner = self->sender;
    if (!owner->settings->login.url || self->use.renewed)
        return false;
    bool is_replaced = owner->logging_in || (owner->token.value && self->use.token_serial != owner->token.serial);
    if (!is_replaced && !credentials_may_renew(&owner->credentials, &self->use))
        return false;
    if (!is_replaced)
        token_forget(&owner->token);
    self->use.renewed = true;
    delivery_advance(self);
    return true;
}

/* Acts on what an answer says of the credentials. Returns whether the step is being repeated. */
static bool delivery_weigh_credentials(Delivery *self, HttpVerdict *verdict)
{
    Sender *owner = self->sender;
    outboxd_result *result = &verdict->result;
    if (!owner->settings->has_credentials)
        return false;
    if (verdict->meaning == MEANS_UNAUTHORIZED) {
        if (delivery_renew_token(self))
            return true;
        if (credentials_on_refused(&owner->credentials, &self->use) && result->verdict == OUTBOXD_UNAVAILABLE) {
            result->login_refused = true;
            g_strlcat(verdict->summary,
                      owner->settings->login.url
                          ? "; a new token is refused too: check the account, and how {token} is sent"
                          : "; check the password or key",
                      sizeof verdict->summary);
        }
    } else if (verdict->authorized && !result->login_refused) {
        credentials_on_accepted(&owner->credentials, &self->use);
    }
    if (owner->trial == self) {
        outboxd_result refusal = {.verdict = OUTBOXD_UNAVAILABLE, .summary = verdict->summary, .login_refused = true};
        release_waiting(owner, result->login_refused ? &refusal : NULL);
    }
    return false;
}

static void delivery_ask_after(Delivery *self, const HttpVerdict *verdict)
{
    outboxd_bytes response = verdict->result.response;
    HttpVerdict *kept = self->unless_found = g_memdup2(verdict, sizeof *verdict);
    kept->result.summary = kept->summary;
    kept->result.response.data = g_memdup2(response.data, response.size);
    if (verdict->meaning == MEANS_DUPLICATE) {
        kept->result.verdict = OUTBOXD_UNAVAILABLE;
        kept->result.may_have_arrived = true;
    }
    delivery_go_to(self, ASK_AFTER);
}

static void on_send_answer(void *data, const HttpAnswer *answer)
{
    Delivery *self = data;
    const HttpSettings *settings = self->sender->settings;
    HttpVerdict verdict;
    verdict_of_send(&verdict, settings, answer, &self->sender->history);
    if (delivery_weigh_credentials(self, &verdict))
        return;

    if (settings->lookup.url && (verdict.meaning == MEANS_UNCLEAR || verdict.meaning == MEANS_DUPLICATE))
        delivery_ask_after(self, &verdict);
    else
        delivery_end(self, &verdict.result);
}

static void add_lookup_to_send(HttpVerdict *send, const HttpVerdict *lookup)
{
    bool absent = lookup->meaning == MEANS_ABSENT;
    g_strlcat(send->summary, "; ", sizeof send->summary);
    g_strlcat(send->summary, absent ? "the lookup does not find this event" : lookup->summary, sizeof send->summary);
    if (send->meaning == MEANS_DUPLICATE && absent) {
        /* It clashes with another document, or the lookup lags. Attempts tell the two apart. */
        send->result.verdict = OUTBOXD_FAILED;
        send->result.destination_alive = true;
    }
}

static void on_lookup_answer(void *data, const HttpAnswer *answer)
{
    Delivery *self = data;
    HttpVerdict verdict;
    verdict_of_lookup(&verdict, self->sender->settings, answer);
    if (delivery_weigh_credentials(self, &verdict))
        return;

    if (self->step == ASK_FIRST && verdict.meaning == MEANS_ABSENT) {
        delivery_go_to(self, SEND);
        return;
    }
    if (self->step == ASK_AFTER)
        add_lookup_to_send(self->unless_found, &verdict);
    delivery_end(self, &verdict.result);
}

static void delivery_request(Delivery *self)
{
    Sender *owner = self->sender;
    HttpRequest request;
    g_autofree char *problem = self->step == SEND
                                   ? request_for_send(&request, owner->settings, self->event, owner->token.value)
                                   : request_for_lookup(&request, owner->settings, self->event, owner->token.value);
    if (problem) {
        if (owner->trial == self)
            owner->trial = NULL; /* It has only just begun, so none is waiting. */
        delivery_end(self, &(outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = problem});
        return;
    }
    self->use.token_serial = owner->token.serial;
    client_start(owner->client, &request, self->step == SEND ? on_send_answer : on_lookup_answer, self);
}

static void on_login_answer(void *data, const HttpAnswer *answer)
{
    Sender *self = data;
    TokenFault fault = answer->status / 100 == 2 ? token_read(&self->token, self->settings, answer) : TOKEN_OK;
    if (!self->token.value) {
        verdict_of_login(&self->last, self->settings, answer, fault);
        self->credentials.refusals += self->last.result.login_refused;
    }
    release_waiting(self, self->token.value ? NULL : &self->last.result);
}

static void start_login(Sender *self)
{
    HttpRequest request;
    request_for_login(&request, self->settings);
    token_forget(&self->token);
    self->logging_in = true;
    client_start(self->client, &request, on_login_answer, self);
}

static void delivery_advance(Delivery *self)
{
    Sender *owner = self->sender;
    const HttpSettings *settings = owner->settings;
    if (owner->logging_in || owner->trial) {
        g_queue_push_tail(&owner->waiting, self);
    } else if (settings->login.url && !token_is_fresh(&owner->token)) {
        g_queue_push_tail(&owner->waiting, self);
        start_login(owner);
    } else {
        if (settings->has_credentials && !settings->login.url && !credentials_are_proven(&owner->credentials)) {
            owner->trial = self;
            owner->trial_ends_us = g_get_monotonic_time() + LONGEST_TRIAL_US;
        }
        delivery_request(self);
    }
}

bool sender_check(const outboxd_host *host, outboxd_traits *traits)
{
    g_autoptr(HttpSettings) settings = settings_read(host);
    traits->looks_up = settings && settings->lookup.url;
    return settings != NULL;
}

void *sender_open(const outboxd_host *host)
{
    g_autoptr(HttpSettings) settings = settings_read(host);
    HttpClient *client = settings ? client_new(host) : NULL;
    if (!client)
        return NULL;
    Sender *self = g_new0(Sender, 1);
    self->host = host;
    self->settings = g_steal_pointer(&settings);
    self->client = client;
    return self;
}

void sender_send(void *state, const outboxd_event *event)
{
    Sender *self = state;
    Delivery *added = g_new(Delivery, 1);
    *added = (Delivery){
        .sender = self, .link.data = added, .event = event, .use.refusals_before = self->credentials.refusals};
    g_queue_push_tail_link(&self->deliveries, &added->link);
    if (self->hold_ends_us && g_get_monotonic_time() < self->hold_ends_us)
        g_queue_push_tail(&self->held, added);
    else
        delivery_go_to(added, event->may_have_arrived && self->settings->lookup.url ? ASK_FIRST : SEND);
}

/* Returns whether the time has come, and shortens `*timeout_ms` so that the poll does not outlast it. */
static bool is_due(int64_t at_us, int *timeout_ms)
{
    int64_t left_us = at_us - g_get_monotonic_time();
    *timeout_ms = (int)CLAMP((left_us + 999) / 1000, 0, *timeout_ms);
    return left_us <= 0;
}

void sender_poll(void *state, int timeout_ms)
{
    Sender *self = state;
    if (self->trial && is_due(self->trial_ends_us, &timeout_ms))
        release_waiting(self, NULL);
    if (self->hold_ends_us && is_due(self->hold_ends_us, &timeout_ms)) {
        self->hold_ends_us = 0;
        for (Delivery *held; (held = g_queue_pop_head(&self->held));)
            delivery_end(held, &(outboxd_result){.verdict = OUTBOXD_RETURNED});
    }
    client_poll(self->client, timeout_ms);
}

/* Returns whether the request that `is_running` stands for has ended within `connect_timeout`. */
static bool await(Sender *self, const bool *is_running)
{
    int64_t deadline_us = g_get_monotonic_time() + self->host->connect_timeout_ms * 1000;
    for (int64_t left_us; *is_running && (left_us = deadline_us - g_get_monotonic_time()) > 0;)
        client_poll(self->client, (int)(left_us / 1000) + 1);
    return !*is_running;
}

static bool probe_login(Sender *self)
{
    start_login(self);
    bool ended = await(self, &self->logging_in);
    if (!self->token.value)
        self->host->fail(self->host, "login_url", "%s",
                         ended ? self->last.summary : "login: no answer within connect_timeout");
    return self->token.value != NULL;
}

static void on_probe_answer(void *data, const HttpAnswer *answer)
{
    Sender *self = data;
    verdict_of_lookup(&self->last, self->settings, answer);
    self->checking_lookup = false;
}

/* Asks for an event that was never sent, which must be absent. */
static bool probe_lookup(Sender *self)
{
    const outboxd_host *host = self->host;
    const HttpEndpoint *lookup = &self->settings->lookup;
    HttpRequest request;
    g_autofree char *problem = request_for_unknown_lookup(&request, self->settings, self->token.value);
    if (problem) {
        host->fail(host, "lookup_url", "lookup: %s", problem);
        return false;
    }
    self->checking_lookup = true;
    client_start(self->client, &request, on_probe_answer, self);
    if (!await(self, &self->checking_lookup)) {
        host->fail(host, "lookup_url", "lookup: no answer within connect_timeout");
        return false;
    }
    if (self->last.meaning == MEANS_ABSENT)
        return true;
    if (self->last.result.verdict == OUTBOXD_CONFIRMED) {
        host->fail(host, "found_if",
                   "%s for an id that was never sent, so events would be lost; give found_if an expression that only "
                   "the answer for a known event matches",
                   self->last.summary);
        return false;
    }
    if (endpoint_names_event_details(lookup)) {
        host->log(host, OUTBOXD_LOG_WARNING, "%s; the cause may be that check makes up the topic, type and headers",
                  self->last.summary);
        return true;
    }
    host->fail(host, "lookup_url", "an id that was never sent must be absent, by lookup_url and absent_if; %s",
               self->last.summary);
    return false;
}

bool sender_probe(void *state)
{
    Sender *self = state;
    const HttpSettings *settings = self->settings;
    g_autofree char *origin = url_origin(settings->send.url);
    g_autofree char *cause = client_try_connecting(self->client, origin);
    if (cause) {
        self->host->fail(self->host, "url", "cannot connect: %s", cause);
        return false;
    }
    return (!settings->login.url || probe_login(self)) && (!settings->lookup.url || probe_lookup(self));
}

void sender_close(void *state)
{
    Sender *self = state;
    client_free(self->client);
    g_queue_clear(&self->waiting);
    g_queue_clear(&self->held);
    while (self->deliveries.head)
        delivery_free(self->deliveries.head->data);
    token_forget(&self->token);
    settings_free(self->settings);
    g_free(self);
}
