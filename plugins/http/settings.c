#include "settings.h"

#include "header.h"
#include "signature.h"
#include "url.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BODY_WORDS "token payload payload_raw payload_base64"

static const char *const METHODS[] = {"POST", "PUT", "PATCH", "DELETE"}; /* In the order of the option's words. */

const outboxd_option settings_options[] = {
    {"url", OUTBOXD_TEMPLATE, OUTBOXD_REQUIRED | OUTBOXD_SECRET, NULL, "Where events are sent", "token"},
    {"method", OUTBOXD_CHOICE, 0, "POST", "The request's method", "POST PUT PATCH DELETE"},
    {"header.*", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "A header of every send and lookup", "token"},
    {"forward_headers", OUTBOXD_TEXT, 0, "*", "Globs: the event's headers that become HTTP headers", NULL},
    {"body", OUTBOXD_CHOICE, 0, "raw", "How the payload is wrapped", "raw multipart template"},
    {"body_template", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "The body, for body = template", BODY_WORDS},
    {"form.*", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "A field, for body = multipart", BODY_WORDS},
    {"form_filename", OUTBOXD_TEMPLATE, 0, "{id}.xml", "The file name of the field that is {payload}", NULL},
    {"signing_secret", OUTBOXD_TEXT, OUTBOXD_SECRET | OUTBOXD_REPEATABLE, NULL, "Signs by Standard Webhooks", NULL},

    {"confirm_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: delivered; any other 2xx has failed", NULL},
    {"duplicate_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: it was delivered before", NULL},
    {"reject_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: a dead letter at once", NULL},
    {"retry_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: this event failed, and is retried", NULL},
    {"unavailable_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: an outage; all events wait", NULL},
    {"response_limit", OUTBOXD_SIZE, 0, "1MB", "How much of an answer is read", NULL},

    {"login_url", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "Where {token} comes from", NULL},
    {"login_body", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "What is posted to login_url", NULL},
    {"login_header.*", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "A header of the login", NULL},
    {"login_token", OUTBOXD_TEXT, 0, "access_token", "The token's JSON path in the answer", NULL},
    {"login_token_pattern", OUTBOXD_TEXT, 0, NULL, "Instead: an expression whose first group is the token", NULL},
    {"login_expires_in", OUTBOXD_TEXT, 0, "expires_in", "The JSON path of the token's lifetime in seconds", NULL},
    {"login_lifetime", OUTBOXD_DURATION, 0, "1h", "The token's lifetime, if the answer gives none", NULL},
    {"login_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: the token is stale, as after a 401", NULL},

    {"lookup_url", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "Where to ask whether an event has arrived", "token"},
    {"lookup_body", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "Makes the lookup a POST", "token"},
    {"lookup_header.*", OUTBOXD_TEMPLATE, OUTBOXD_SECRET, NULL, "A header of the lookup alone", "token"},
    {"found_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: the lookup found it; lookup_url needs one", NULL},
    {"absent_if", OUTBOXD_TEXT, OUTBOXD_REPEATABLE, NULL, "Rule: it has not arrived; replaces 404", NULL},

    {"ca_file", OUTBOXD_TEXT, 0, NULL, "PEM certificates to trust instead of the system's", NULL},
    {"cert_file", OUTBOXD_TEXT, 0, NULL, "A PEM client certificate", NULL},
    {"key_file", OUTBOXD_TEXT, 0, NULL, "Its private key, if that is not in cert_file", NULL},
    {"key_password", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "The private key's password", NULL},
    {"proxy", OUTBOXD_TEXT, OUTBOXD_SECRET, NULL, "A proxy's URL; the environment is ignored", NULL},
    {"http2", OUTBOXD_BOOLEAN, 0, "true", "Whether HTTP/2 is offered over TLS", NULL},
    {0},
};

/* Keys that mean nothing without another. A prefix stands for every key that starts with it. */
static const struct {
    const char *prefix;
    const char *needs;
    const char *value; /* NULL: any. */
} DEPENDENCIES[] = {
    {"body_template", "body", "template"}, {"form", "body", "multipart"},    {"login_", "login_url", NULL},
    {"lookup_", "lookup_url", NULL},       {"found_if", "lookup_url", NULL}, {"absent_if", "lookup_url", NULL},
    {"key_", "cert_file", NULL},
};

/* Says why the settings are refused; its value is false. */
#define REFUSE(host, option, ...) ((host)->fail(host, option, __VA_ARGS__), false)

static bool check_dependencies(const outboxd_host *host, const outboxd_setting *setting)
{
    for (size_t i = 0; i < G_N_ELEMENTS(DEPENDENCIES); i++) {
        if (!g_str_has_prefix(setting->name, DEPENDENCIES[i].prefix))
            continue;
        const char *wanted = DEPENDENCIES[i].value;
        const char *actual = host->option(host, DEPENDENCIES[i].needs);
        if (!actual || (wanted && g_ascii_strcasecmp(actual, wanted) != 0))
            return REFUSE(host, setting->name, "%s has no effect without %s = %s", setting->name, DEPENDENCIES[i].needs,
                          wanted ? wanted : "...");
    }
    if (strstr(setting->value, "{token}") && !host->option(host, "login_url"))
        return REFUSE(host, setting->name, "%s uses {token}, which needs login_url", setting->name);
    return true;
}

bool endpoint_has_header(const HttpEndpoint *endpoint, const char *name)
{
    for (guint i = 0; i < endpoint->headers->len; i++) {
        if (g_ascii_strcasecmp(g_array_index(endpoint->headers, outboxd_header, i).name, name) == 0)
            return true;
    }
    return false;
}

static bool add_header(HttpEndpoint *endpoint, const outboxd_host *host, const outboxd_setting *setting)
{
    outboxd_header header = {strchr(setting->name, '.') + 1, setting->value};
    if (!header_name_is_valid(header.name))
        return REFUSE(host, setting->name, "\"%s\" is no HTTP header name; use letters, digits and -", header.name);
    if (header_is_framing(header.name))
        return REFUSE(host, setting->name, "the header %s is set by outboxd; remove this line", header.name);
    if (!header_value_is_valid(header.value, strlen(header.value)))
        return REFUSE(host, setting->name, "%s holds a line break or another control character", setting->name);
    if (g_ascii_strcasecmp(header.name, "Host") == 0 && strchr(header.value, '{'))
        return REFUSE(host, setting->name, "%s cannot have a placeholder: an event must not choose the host",
                      setting->name);
    if (g_ascii_strcasecmp(header.name, "webhook-id") == 0 && host->option(host, "signing_secret"))
        return REFUSE(host, setting->name, "signatures cover the event's id as webhook-id; remove this line");

    if (g_ascii_strcasecmp(header.name, "Content-Type") == 0)
        endpoint->content_type = header.value;
    else
        g_array_append_val(endpoint->headers, header);
    return true;
}

static bool add_form_field(HttpSettings *self, const outboxd_setting *setting)
{
    outboxd_header field = {strchr(setting->name, '.') + 1, setting->value};
    if (strpbrk(field.name, "\"\\"))
        return REFUSE(self->host, setting->name, "a form field's name cannot hold a quote or a backslash");
    g_array_append_val(self->form, field);
    return true;
}

static bool add_signing_keys(HttpSettings *self, const outboxd_setting *setting)
{
    g_auto(GStrv) secrets = g_strsplit_set(setting->value, ", ", 0);
    guint before = self->signing_keys->len;
    for (char **secret = secrets; *secret; secret++) {
        if (!**secret)
            continue;
        GBytes *key = signature_key_decode(*secret, SIGNATURE_BASE64);
        if (!key)
            return REFUSE(self->host, setting->name,
                          "signing_secret must be base64, with or without whsec_ before it; "
                          "`openssl rand -base64 32` makes one");
        g_ptr_array_add(self->signing_keys, key);
    }
    return self->signing_keys->len > before || REFUSE(self->host, setting->name, "signing_secret is empty");
}

static bool template_names_event_details(const char *template)
{
    return template && g_regex_match_simple("\\{(topic}|type}|header\\.)", template, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

bool endpoint_names_event_details(const HttpEndpoint *endpoint)
{
    return template_names_event_details(endpoint->url) || template_names_event_details(endpoint->body);
}

/* A key can go by any name, so every fixed header counts. A wrong yes only makes the first request go alone. */
static bool may_hold_credentials(const outboxd_setting *setting)
{
    if (g_str_has_prefix(setting->name, "header."))
        return g_ascii_strcasecmp(setting->name, "header.Content-Type") != 0 &&
               !template_names_event_details(setting->value);
    return strcmp(setting->name, "login_url") == 0 ||
           g_regex_match_simple("^(\\w+://)?[^/ ]*@|passw|(key|token|secret)[\"=>]", setting->value,
                                G_REGEX_RAW | G_REGEX_CASELESS, 0) ||
           g_regex_match_simple("^form\\..*(passw|key|token|secret)", setting->name, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

static bool read_setting(HttpSettings *self, const outboxd_setting *setting)
{
    const outboxd_host *host = self->host;
    if (!check_dependencies(host, setting))
        return false;
    self->has_credentials |= may_hold_credentials(setting);
    if (g_str_has_prefix(setting->name, "header."))
        return add_header(&self->send, host, setting);
    if (g_str_has_prefix(setting->name, "lookup_header."))
        return add_header(&self->lookup, host, setting);
    if (g_str_has_prefix(setting->name, "login_header."))
        return add_header(&self->login, host, setting);
    if (g_str_has_prefix(setting->name, "form."))
        return add_form_field(self, setting);
    if (strcmp(setting->name, "signing_secret") == 0)
        return add_signing_keys(self, setting);
    if (g_str_has_suffix(setting->name, "_file") && access(setting->value, R_OK) != 0)
        return REFUSE(host, setting->name, "cannot read %s: %s", setting->value, g_strerror(errno));
    if (strcmp(setting->name, "proxy") == 0 && *setting->value && !url_is_valid(setting->value))
        return REFUSE(host, "proxy", "proxy is not a valid URL; write it as http://USER:PASSWORD@HOST:PORT");
    if (strcmp(setting->name, "url") == 0 || g_str_has_suffix(setting->name, "_url")) {
        const char *fault = url_template_fault(setting->value);
        return !fault || REFUSE(host, setting->name, "%s %s", setting->name, fault);
    }
    return true;
}

static const char *guess_content_type(const char *body)
{
    switch (body[strspn(body, " \t\r\n")]) {
    case '<':
        return "text/xml; charset=utf-8";
    case '{':
    case '[':
        return "application/json";
    default:
        return "application/x-www-form-urlencoded";
    }
}

static void set_body_template(HttpEndpoint *endpoint, const char *body)
{
    if (!body)
        return;
    endpoint->body = body;
    if (!endpoint->content_type)
        endpoint->content_type = guess_content_type(body);

    g_autofree char *type = g_ascii_strdown(endpoint->content_type, (gssize)strcspn(endpoint->content_type, ";"));
    if (strstr(type, "json"))
        endpoint->body_escape = OUTBOXD_ESCAPE_JSON;
    else if (strstr(type, "xml"))
        endpoint->body_escape = OUTBOXD_ESCAPE_XML;
    else if (strstr(type, "urlencoded"))
        endpoint->body_escape = OUTBOXD_ESCAPE_URL;
}

static bool read_send(HttpSettings *self)
{
    const outboxd_host *host = self->host;
    const char *body = host->option(host, "body");
    self->send.url = host->option(host, "url");
    self->send.method = METHODS[host->number(host, "method")];
    self->has_one_url = !template_names_event_details(self->send.url);
    self->keeps_replies = host->option(host, "reply_inbox") != NULL;
    self->form_filename = host->option(host, "form_filename");
    set_body_template(&self->send, host->option(host, "body_template"));

    if (g_ascii_strcasecmp(body, "template") == 0 && !self->send.body)
        return REFUSE(host, "body", "body = template needs body_template");
    if (g_ascii_strcasecmp(body, "multipart") == 0 && !self->form->len)
        return REFUSE(host, "body", "body = multipart needs a field, such as form.file = {payload}");
    if (self->form->len && self->send.content_type)
        return REFUSE(host, "body", "a multipart body sets its own Content-Type; remove header.Content-Type");
    if (self->send.body && strchr(self->send.content_type, '{'))
        return REFUSE(host, "body", "with body = template, Content-Type decides the escaping and must be fixed");
    if (host->number(host, "response_limit") < 1)
        return REFUSE(host, "response_limit", "response_limit must be above 0");

    g_autofree char *lower = g_ascii_strdown(host->option(host, "forward_headers"), -1);
    g_auto(GStrv) globs = g_strsplit_set(lower, ", ", 0);
    for (char **glob = globs; *glob; glob++) {
        if (**glob)
            g_ptr_array_add(self->forwarded, g_pattern_spec_new(*glob));
    }
    return true;
}

static bool read_lookup(HttpSettings *self)
{
    const outboxd_host *host = self->host;
    self->lookup.url = host->option(host, "lookup_url");
    set_body_template(&self->lookup, host->option(host, "lookup_body"));
    self->lookup.method = self->lookup.body ? "POST" : "GET";
    for (guint i = 0; i < self->send.headers->len; i++) {
        outboxd_header shared = g_array_index(self->send.headers, outboxd_header, i);
        if (!endpoint_has_header(&self->lookup, shared.name))
            g_array_append_val(self->lookup.headers, shared);
    }
    /* Many APIs answer 200 with an empty list for what they do not have, and a wrong "found" loses the event. */
    if (self->lookup.url && !host->option(host, "found_if"))
        return REFUSE(host, "lookup_url",
                      "lookup_url needs found_if, to say what only the answer for a known event holds; add a line such "
                      "as: found_if = 200 \"number\":\\s*\"[^\"]");
    return true;
}

static bool uses_token(const outboxd_host *host)
{
    const outboxd_setting *setting;
    for (size_t index = 0; (setting = host->setting(host, index)); index++) {
        if (strstr(setting->value, "{token}"))
            return true;
    }
    return false;
}

static bool read_login(HttpSettings *self)
{
    const outboxd_host *host = self->host;
    self->login.url = host->option(host, "login_url");
    self->login.method = "POST";
    set_body_template(&self->login, host->option(host, "login_body"));
    if (self->login.url && !uses_token(host))
        return REFUSE(host, "login_url", "nothing uses the token; add header.Authorization = Bearer {token}");

    const char *pattern = host->option(host, "login_token_pattern");
    if (!pattern)
        return true;
    self->token_pattern = rules_compile_pattern(host, "login_token_pattern", pattern);
    if (self->token_pattern && g_regex_get_capture_count(self->token_pattern) < 1)
        return REFUSE(host, "login_token_pattern", "login_token_pattern needs parentheses around the token");
    return self->token_pattern != NULL;
}

static GArray *new_header_list(void)
{
    return g_array_new(FALSE, FALSE, sizeof(outboxd_header));
}

HttpSettings *settings_read(const outboxd_host *host)
{
    g_autoptr(HttpSettings) self = g_new0(HttpSettings, 1);
    self->host = host;
    self->send.headers = new_header_list();
    self->lookup.headers = new_header_list();
    self->login.headers = new_header_list();
    self->form = new_header_list();
    self->forwarded = g_ptr_array_new_with_free_func((GDestroyNotify)g_pattern_spec_free);
    self->signing_keys = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);

    const outboxd_setting *setting;
    for (size_t index = 0; (setting = host->setting(host, index)); index++) {
        if (!read_setting(self, setting))
            return NULL;
    }
    if (!read_lookup(self) || !read_send(self) || !read_login(self) || !rules_read(&self->rules, host))
        return NULL;
    return g_steal_pointer(&self);
}

void settings_free(HttpSettings *settings)
{
    g_array_unref(settings->send.headers);
    g_array_unref(settings->lookup.headers);
    g_array_unref(settings->login.headers);
    g_array_unref(settings->form);
    g_ptr_array_unref(settings->forwarded);
    g_ptr_array_unref(settings->signing_keys);
    g_clear_pointer(&settings->token_pattern, g_regex_unref);
    rules_clear(&settings->rules);
    g_free(settings);
}
