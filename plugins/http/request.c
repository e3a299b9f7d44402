#include "request.h"

#include "header.h"
#include "signature.h"
#include "url.h"

#include <string.h>

enum {
    /* The URL and headers together. Past 64 KB, HTTP/2 libraries fail in ways that look like an outage. */
    HEAD_LIMIT_BYTES = 48 * 1024,
    /* What HTTP/2 counts for each header, beside its text. */
    HEADER_OVERHEAD_BYTES = 32,
};

/* Every step does nothing once there is a problem, so callers look only at the end. */
typedef struct Builder {
    const HttpSettings *settings;
    const HttpEndpoint *endpoint;
    const outboxd_event *event; /* NULL for the login, whose texts are no templates. */
    const char *token;
    HttpRequest *request;
    size_t head_bytes;
    char *problem;
} Builder;

static outboxd_bytes bytes_of(const char *text)
{
    return (outboxd_bytes){text, strlen(text)};
}

static outboxd_bytes payload_of(const outboxd_event *event)
{
    return event->payload.data ? event->payload : bytes_of("");
}

/* Returns the filled-in template, or NULL with a problem. `place` names it in that problem. */
static char *expand(Builder *self, const char *place, const char *template, outboxd_escape escape, size_t *size)
{
    if (self->problem)
        return NULL;
    if (!self->event || !strchr(template, '{')) {
        *size = strlen(template);
        return g_strdup(template);
    }

    outboxd_bytes payload = payload_of(self->event);
    g_autofree char *base64 = NULL;
    if (strstr(template, "{payload_base64}"))
        base64 = g_base64_encode((const guchar *)payload.data, payload.size);
    const outboxd_variable variables[] = {
        {"token", bytes_of(self->token ? self->token : ""), false},
        {"payload", payload, false},
        {"payload_raw", payload, true},
        {"payload_base64", bytes_of(base64 ? base64 : ""), escape != OUTBOXD_ESCAPE_URL},
        {0},
    };
    const outboxd_host *host = self->settings->host;
    const char *problem = NULL;
    char *text = host->expand(host, template, self->event, variables, escape, size, &problem);
    if (!text)
        self->problem = g_strdup_printf("cannot fill in %s: %s", place, problem);
    return text;
}

static void count_head(Builder *self, size_t size)
{
    self->head_bytes += size;
    if (self->event && !self->problem && self->head_bytes > HEAD_LIMIT_BYTES)
        self->problem = g_strdup_printf("the URL and headers are over %d KB; move the data into the payload",
                                        HEAD_LIMIT_BYTES / 1024);
}

static void set_url(Builder *self)
{
    const char *template = self->endpoint->url;
    size_t size = 0;
    self->request->url = expand(self, "the URL", template, OUTBOXD_ESCAPE_URL, &size);
    count_head(self, size);
    if (!self->problem && strchr(template, '{') && !url_keeps_path(template, self->request->url))
        self->problem = g_strdup("a value in the URL's path is empty or holds \".\" or \"..\" as a segment, "
                                 "which would send the request to another path");
}

static void add_header_line(Builder *self, const char *line)
{
    self->request->headers = curl_slist_append(self->request->headers, line);
}

static void check_header_value(Builder *self, const char *name, outboxd_bytes value)
{
    count_head(self, strlen(name) + value.size + HEADER_OVERHEAD_BYTES);
    if (!self->problem && !header_value_is_valid(value.data, value.size))
        self->problem = g_strdup_printf("the header %.64s holds a line break or another control character", name);
}

static void add_header(Builder *self, const char *name, outboxd_bytes value)
{
    check_header_value(self, name, value);
    if (self->problem)
        return;
    /* To libcurl, "Name:" means no such header and "Name;" an empty one. */
    bool blank = strspn(value.data, " \t") == value.size;
    g_autofree char *line = blank ? g_strconcat(name, ";", NULL) : g_strconcat(name, ": ", value.data, NULL);
    if (!blank)
        g_strchomp(line); /* HTTP/2 servers reset a stream over trailing space. */
    add_header_line(self, line);
}

static void add_header_template(Builder *self, const char *name, const char *template)
{
    size_t size = 0;
    g_autofree char *value = expand(self, name, template, OUTBOXD_ESCAPE_NONE, &size);
    if (value)
        add_header(self, name, (outboxd_bytes){value, size});
}

static void add_header_unless_configured(Builder *self, const char *name, const char *value)
{
    if (!endpoint_has_header(self->endpoint, name))
        add_header(self, name, bytes_of(value));
}

static bool is_forwarded(const HttpSettings *settings, const char *name)
{
    if (header_is_framing(name) || header_is_reserved(name) || g_ascii_strcasecmp(name, "Content-Type") == 0 ||
        endpoint_has_header(&settings->send, name))
        return false;
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (guint i = 0; i < settings->forwarded->len; i++) {
        if (g_pattern_spec_match_string(settings->forwarded->pdata[i], lower))
            return settings->host->may_forward(settings->host, name, "forward_headers");
    }
    return false;
}

static void add_event_headers(Builder *self)
{
    for (size_t i = 0; i < self->event->header_count && !self->problem; i++) {
        const outboxd_header *header = &self->event->headers[i];
        if (!is_forwarded(self->settings, header->name))
            continue;
        if (header_name_is_valid(header->name))
            add_header(self, header->name, bytes_of(header->value));
        else
            self->problem = g_strdup("the name of one of the event's headers is not valid in HTTP; "
                                     "rename it, or leave it out with forward_headers");
    }
}

static const char *payload_type(const outboxd_event *event, const char *fallback)
{
    for (size_t i = 0; i < event->header_count; i++) {
        if (g_ascii_strcasecmp(event->headers[i].name, "Content-Type") == 0)
            return event->headers[i].value;
    }
    return fallback;
}

static void set_raw_body(Builder *self)
{
    const char *fallback = self->event->payload_is_binary ? "application/octet-stream" : "application/json";
    self->request->body = payload_of(self->event);
    if (!self->endpoint->content_type)
        add_header(self, "Content-Type", bytes_of(payload_type(self->event, fallback)));
}

static void append_file_part(Builder *self, GString *body)
{
    size_t size = 0;
    g_autofree char *name = expand(self, "form_filename", self->settings->form_filename, OUTBOXD_ESCAPE_URL, &size);
    if (!name)
        return;
    const char *type =
        payload_type(self->event, g_str_has_suffix(name, ".xml") ? "application/xml" : "application/octet-stream");
    check_header_value(self, "Content-Type", bytes_of(type));
    outboxd_bytes payload = payload_of(self->event);
    g_string_append_printf(body, "; filename=\"%s\"\r\nContent-Type: %s\r\n\r\n", name, type);
    g_string_append_len(body, payload.data, (gssize)payload.size);
}

static void append_text_part(Builder *self, GString *body, const outboxd_header *field)
{
    size_t size = 0;
    g_autofree char *value = expand(self, field->name, field->value, OUTBOXD_ESCAPE_NONE, &size);
    g_string_append(body, "\r\n\r\n");
    if (value)
        g_string_append_len(body, value, (gssize)size);
}

/* Not libcurl's MIME interface, which never shows the bytes that a signature must cover. */
static void set_multipart_body(Builder *self)
{
    g_autofree char *boundary = g_uuid_string_random();
    GString *body = g_string_new(NULL);
    for (guint i = 0; i < self->settings->form->len; i++) {
        const outboxd_header *field = &g_array_index(self->settings->form, outboxd_header, i);
        g_string_append_printf(body, "--%s\r\nContent-Disposition: form-data; name=\"%s\"", boundary, field->name);
        if (strcmp(field->value, "{payload}") == 0)
            append_file_part(self, body);
        else
            append_text_part(self, body, field);
        g_string_append(body, "\r\n");
    }
    g_string_append_printf(body, "--%s--\r\n", boundary);
    self->request->body.size = body->len;
    self->request->body.data = self->request->built_body = g_string_free(body, FALSE);

    g_autofree char *type = g_strconcat("multipart/form-data; boundary=", boundary, NULL);
    add_header(self, "Content-Type", bytes_of(type));
}

static void add_signatures(Builder *self)
{
    GPtrArray *keys = self->settings->signing_keys;
    if (self->problem || !keys->len)
        return;
    int64_t now_s = g_get_real_time() / G_USEC_PER_SEC;
    g_auto(GStrv) signatures = g_new0(char *, keys->len + 1);
    for (guint i = 0; i < keys->len; i++)
        signatures[i] = signature_sign_webhook(keys->pdata[i], self->event->id, now_s, self->request->body);
    g_autofree char *timestamp = g_strdup_printf("%" G_GINT64_FORMAT, now_s);
    g_autofree char *joined = g_strjoinv(" ", signatures);
    add_header(self, "webhook-timestamp", bytes_of(timestamp));
    add_header(self, "webhook-signature", bytes_of(joined));
}

/* What the endpoint's settings say: the URL, the headers and a templated body. */
static void apply_endpoint(Builder *self)
{
    const HttpEndpoint *endpoint = self->endpoint;
    HttpRequest *request = self->request;
    *request = (HttpRequest){.method = endpoint->method, .repeatable = endpoint != &self->settings->send};
    set_url(self);
    /* Otherwise libcurl asks before a large body, and sends the request again after a 417. */
    add_header_line(self, "Expect:");
    for (guint i = 0; i < endpoint->headers->len; i++) {
        const outboxd_header *header = &g_array_index(endpoint->headers, outboxd_header, i);
        add_header_template(self, header->name, header->value);
    }
    if (endpoint->content_type)
        add_header_template(self, "Content-Type", endpoint->content_type);
    if (endpoint->body)
        request->body.data = request->built_body =
            expand(self, "the body", endpoint->body, endpoint->body_escape, &request->body.size);
}

static char *finish(Builder *self)
{
    if (self->problem)
        request_clear(self->request);
    return self->problem;
}

char *request_for_send(HttpRequest *request, const HttpSettings *settings, const outboxd_event *event,
                       const char *token)
{
    Builder self = {
        .settings = settings, .endpoint = &settings->send, .event = event, .token = token, .request = request};
    apply_endpoint(&self);
    if (settings->form->len)
        set_multipart_body(&self);
    else if (!settings->send.body)
        set_raw_body(&self);
    add_header_unless_configured(&self, "Idempotency-Key", event->id);
    add_header_unless_configured(&self, "webhook-id", event->id);
    add_event_headers(&self);
    add_signatures(&self);
    return finish(&self);
}

char *request_for_lookup(HttpRequest *request, const HttpSettings *settings, const outboxd_event *event,
                         const char *token)
{
    Builder self = {
        .settings = settings, .endpoint = &settings->lookup, .event = event, .token = token, .request = request};
    apply_endpoint(&self);
    return finish(&self);
}

/* The names that stand as {header.NAME} in any setting. */
static GPtrArray *named_headers(const outboxd_host *host)
{
    static const char OPENING[] = "{header.";
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    const outboxd_setting *setting;
    for (size_t index = 0; (setting = host->setting(host, index)); index++) {
        for (const char *name = setting->value; (name = strstr(name, OPENING));) {
            name += strlen(OPENING);
            g_ptr_array_add(names, g_strndup(name, strcspn(name, "}")));
        }
    }
    return names;
}

char *request_for_unknown_lookup(HttpRequest *request, const HttpSettings *settings, const char *token)
{
    g_autofree char *id = g_uuid_string_random();
    g_autoptr(GPtrArray) names = named_headers(settings->host);
    g_autofree outboxd_header *headers = g_new(outboxd_header, names->len);
    for (guint i = 0; i < names->len; i++)
        headers[i] = (outboxd_header){names->pdata[i], id};
    const outboxd_event event = {
        .id = id, .topic = id, .type = id, .key = bytes_of(id), .headers = headers, .header_count = names->len};
    return request_for_lookup(request, settings, &event, token);
}

void request_for_login(HttpRequest *request, const HttpSettings *settings)
{
    Builder self = {.settings = settings, .endpoint = &settings->login, .request = request};
    apply_endpoint(&self);
    g_assert(!self.problem); /* Its texts were checked with the settings. */
    if (!request->body.data)
        request->body = bytes_of("");
}

void request_clear(HttpRequest *request)
{
    g_free(request->url);
    curl_slist_free_all(request->headers);
    g_free(request->built_body);
    *request = (HttpRequest){0};
}
