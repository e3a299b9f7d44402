/* Takes each event through the requests that lead to its verdict. Usually that is one send. With a lookup:
 *
 *     may have arrived --> ASK_FIRST --absent--> SEND --duplicate, or reply lost--> ASK_AFTER
 *
 * and "found" confirms it at either end. Each step first waits for a fresh token, if there is a login; all steps
 * share one login request. A step whose token is refused is repeated with a new one, once for each event. */
#include "sender.h"

#include "token.h"
#include "url.h"
#include "verdict.h"

typedef struct Sender {
    const outboxd_host *host;
    HttpSettings *settings;
    HttpClient *client;
    GQueue deliveries; /* All that have no verdict yet. */
    bool refused_before;

    HttpToken token;
    bool logging_in;
    GQueue awaiting_token;
    HttpVerdict login_failure;
} Sender;

typedef enum DeliveryStep {
    ASK_FIRST,
    SEND,
    ASK_AFTER,
} DeliveryStep;

typedef struct Delivery {
    Sender *sender;
    GList link; /* In sender->deliveries. */
    const outboxd_event *event;
    DeliveryStep step;
    unsigned token_serial;
    bool renewed_token;
    HttpVerdict *unless_found; /* In ASK_AFTER: what the send came to. */
} Delivery;

static void delivery_advance(Delivery *self);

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
    const outboxd_host *host = self->sender->host;
    host->done(host, self->event, &final);
    delivery_free(self);
}

static void delivery_go_to(Delivery *self, DeliveryStep step)
{
    self->step = step;
    delivery_advance(self);
}

/* Returns whether the step is being repeated with another token. */
static bool delivery_renew_token(Delivery *self, const HttpVerdict *verdict)
{
    Sender *owner = self->sender;
    if (verdict->meaning != MEANS_STALE_TOKEN || !owner->settings->login.url || self->renewed_token)
        return false;
    self->renewed_token = true;
    if (self->token_serial == owner->token.serial)
        token_forget(&owner->token);
    delivery_advance(self);
    return true;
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
    verdict_of_send(&verdict, settings, answer, &self->sender->refused_before);
    if (delivery_renew_token(self, &verdict))
        return;

    /* Servers retire HTTP/2 connections routinely, with many requests on each: that is no outage and no event's
     * fault. An event gets the benefit of this doubt once. */
    if (answer->failure == HTTP_RETIRED && !self->event->may_have_arrived && !settings->lookup.url)
        verdict.result.verdict = OUTBOXD_RETURNED;

    bool reply_lost = answer->failure == HTTP_CUT_OFF || answer->failure == HTTP_RETIRED;
    if (settings->lookup.url && (reply_lost || verdict.meaning == MEANS_DUPLICATE))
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
    if (delivery_renew_token(self, &verdict))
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
        delivery_end(self, &(outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = problem});
        return;
    }
    self->token_serial = owner->token.serial;
    client_start(owner->client, &request, self->step == SEND ? on_send_answer : on_lookup_answer, self);
}

static void on_login_answer(void *data, const HttpAnswer *answer)
{
    Sender *self = data;
    const char *fault = answer->status / 100 == 2 ? token_read(&self->token, self->settings, answer) : NULL;
    self->logging_in = false;
    if (!self->token.value)
        verdict_of_login(&self->login_failure, answer, fault);

    for (Delivery *waiting; (waiting = g_queue_pop_head(&self->awaiting_token));) {
        if (self->token.value)
            delivery_request(waiting);
        else
            delivery_end(waiting, &self->login_failure.result);
    }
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
    if (!owner->settings->login.url || token_is_fresh(&owner->token)) {
        delivery_request(self);
        return;
    }
    g_queue_push_tail(&owner->awaiting_token, self);
    if (!owner->logging_in)
        start_login(owner);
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
    *added = (Delivery){.sender = self, .link.data = added, .event = event};
    g_queue_push_tail_link(&self->deliveries, &added->link);
    delivery_go_to(added, event->may_have_arrived && self->settings->lookup.url ? ASK_FIRST : SEND);
}

void sender_poll(void *state, int timeout_ms)
{
    Sender *self = state;
    client_poll(self->client, timeout_ms);
}

bool sender_probe(void *state)
{
    Sender *self = state;
    const outboxd_host *host = self->host;
    g_autofree char *origin = url_origin(self->settings->send.url);
    g_autofree char *cause = client_try_connecting(self->client, origin);
    if (cause) {
        host->fail(host, "url", "cannot connect: %s", cause);
        return false;
    }
    if (!self->settings->login.url)
        return true;

    int64_t deadline_us = g_get_monotonic_time() + host->connect_timeout_ms * 1000;
    start_login(self);
    for (int64_t left_us; self->logging_in && (left_us = deadline_us - g_get_monotonic_time()) > 0;)
        client_poll(self->client, (int)(left_us / 1000) + 1);
    if (!self->token.value)
        host->fail(host, "login_url", "%s",
                   self->logging_in ? "login: no answer within connect_timeout" : self->login_failure.summary);
    return self->token.value != NULL;
}

void sender_close(void *state)
{
    Sender *self = state;
    client_free(self->client);
    g_queue_clear(&self->awaiting_token);
    while (self->deliveries.head)
        delivery_free(self->deliveries.head->data);
    token_forget(&self->token);
    settings_free(self->settings);
    g_free(self);
}
