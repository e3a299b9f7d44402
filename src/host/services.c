#include "host/services.h"

#include "base/log.h"
#include "base/template.h"
#include "base/text.h"
#include "core/event.h"

static Services *services_of(const outboxd_host *host)
{
    return (Services *)host;
}

static const char *get_option(const outboxd_host *host, const char *name)
{
    return section_text(services_of(host)->binding->section, name);
}

static int64_t get_number(const outboxd_host *host, const char *name)
{
    return section_number(services_of(host)->binding->section, name);
}

static const outboxd_setting *get_setting(const outboxd_host *host, size_t index)
{
    const Binding *binding = services_of(host)->binding;
    const GPtrArray *settings = binding->section->settings;
    for (unsigned i = 0; i < settings->len; i++) {
        const Setting *setting = settings->pdata[i];
        if (setting->table == binding->options && index-- == 0)
            return &setting->public;
    }
    return NULL;
}

G_GNUC_PRINTF(3, 4) static void write_log(const outboxd_host *host, outboxd_log_level level, const char *format, ...)
{
    LogFields fields = {0};
    *(services_of(host)->binding->transport ? &fields.transport : &fields.inbox) = host->name;
    va_list arguments;
    va_start(arguments, format);
    log_write_list(MIN(level, OUTBOXD_LOG_DEBUG), &fields, format, arguments);
    va_end(arguments);
}

G_GNUC_PRINTF(3, 4) static void note_failure(const outboxd_host *host, const char *option, const char *format, ...)
{
    Services *services = services_of(host);
    g_free(services->failure);
    g_free(services->failed_option);
    va_list arguments;
    va_start(arguments, format);
    services->failure = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    services->failed_option = g_strdup(option);
}

static void note_refused_login(const outboxd_host *host)
{
    services_of(host)->login_refused = true;
}

static bool may_forward(const outboxd_host *host, const char *name, const char *option)
{
    return header_filter_passes(&services_of(host)->headers, name, option);
}

typedef struct {
    const outboxd_event *event;
    const outboxd_variable *variables;
    outboxd_escape escape;
    char *problem;
} Expansion;

static PlaceholderResult append_escaped(GString *out, Expansion *expansion, const char *name, outboxd_bytes value,
                                        outboxd_escape escape)
{
    const char *text = value.data ? value.data : "";
    bool fits = true;
    if (escape == OUTBOXD_ESCAPE_NONE)
        g_string_append_len(out, text, (gssize)value.size);
    else if (escape == OUTBOXD_ESCAPE_URL)
        text_append_url(out, text, value.size);
    else if ((fits = g_utf8_validate_len(text, value.size, NULL)) && escape == OUTBOXD_ESCAPE_JSON)
        text_append_json(out, text, value.size);
    else
        fits = fits && text_append_xml(out, text, value.size);
    if (!fits)
        expansion->problem = g_strdup_printf("{%s} holds bytes that %s text cannot carry", name,
                                             escape == OUTBOXD_ESCAPE_JSON ? "JSON" : "XML");
    return fits ? PLACEHOLDER_FILLED : PLACEHOLDER_FAILED;
}

static PlaceholderResult fill_placeholder(GString *out, const char *name, void *data)
{
    Expansion *expansion = data;
    for (const outboxd_variable *variable = expansion->variables; variable && variable->name; variable++) {
        if (g_str_equal(variable->name, name))
            return append_escaped(out, expansion, name, variable->value,
                                  variable->verbatim ? OUTBOXD_ESCAPE_NONE : expansion->escape);
    }
    const outboxd_event *event = expansion->event;
    if (!event)
        return PLACEHOLDER_UNKNOWN;
    const char *text;
    if (g_ascii_strcasecmp(name, "id") == 0) {
        text = event->id;
    } else if (g_ascii_strcasecmp(name, "topic") == 0) {
        text = event->topic;
    } else if (g_ascii_strcasecmp(name, "key") == 0) {
        text = event->key.data;
    } else if (g_ascii_strcasecmp(name, "type") == 0) {
        text = event->type;
    } else if (!g_str_has_prefix(name, "header.")) {
        return PLACEHOLDER_UNKNOWN;
    } else if (!(text = event_header(event, name + strlen("header.")))) {
        expansion->problem = g_strdup_printf("the event has no header for {%s}; replay it with --header %s=VALUE", name,
                                             name + strlen("header."));
        return PLACEHOLDER_FAILED;
    }
    return append_escaped(out, expansion, name, (outboxd_bytes){text, text ? strlen(text) : 0}, expansion->escape);
}

static char *expand(const outboxd_host *host, const char *text, const outboxd_event *event,
                    const outboxd_variable *variables, outboxd_escape escape, size_t *size, const char **problem)
{
    Services *services = services_of(host);
    Expansion expansion = {event, variables, escape, NULL};
    GString *out = g_string_new(NULL);
    bool filled = template_expand(out, text, fill_placeholder, &expansion);
    g_free(services->problem);
    services->problem = expansion.problem;
    if (problem)
        *problem = services->problem;
    if (size)
        *size = out->len;
    return g_string_free(out, !filled);
}

void services_init(Services *services, const Binding *binding)
{
    const Section *section = binding->section;
    *services = (Services){
        .binding = binding,
        .host = {.name = section->name,
                 .timeout_ms = section_number(section, "timeout"),
                 .connect_timeout_ms = section_number(section, "connect_timeout"),
                 .max_in_flight = binding->policy.max_in_flight,
                 .wants_receipts = section_number(section, "keep_delivered") > 0 ||
                                   section_find(section, "reply_inbox") || log_enabled(OUTBOXD_LOG_DEBUG),
                 .wake_fd = -1,
                 .option = get_option,
                 .number = get_number,
                 .setting = get_setting,
                 .log = write_log,
                 .fail = note_failure,
                 .expand = expand,
                 .login_refused = note_refused_login,
                 .may_forward = may_forward},
    };
    header_filter_init(&services->headers, section, binding->transport ? HEADERS_TO_THIRD_PARTY : HEADERS_TO_INBOX);
}

void services_fini(Services *services)
{
    g_free(services->failure);
    g_free(services->failed_option);
    g_free(services->problem);
    header_filter_fini(&services->headers);
}

const char *services_failure(const Services *services)
{
    return services->failure ? services->failure : "the plugin failed and gave no reason";
}
