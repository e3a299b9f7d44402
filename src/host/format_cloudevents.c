#include "host/format_cloudevents.h"

#include "base/text.h"

#include <time.h>

typedef struct {
    const char *prefix;
    bool percent_encoding;
    GArray *headers;
    GHashTable *attributes; /* The names of those among `headers`. */
    GStringChunk *texts;
    GString *scratch;
} Layout;

static const char *keep_scratch(Layout *layout)
{
    return g_string_chunk_insert_len(layout->texts, layout->scratch->str, (gssize)layout->scratch->len);
}

static void add_header(Layout *layout, const char *name, const char *value)
{
    g_array_append_vals(layout->headers, &(outboxd_header){name, value}, 1);
}

/* As the HTTP binding has it, which leaves more alone than a URL does. */
static const char *percent_encoded(Layout *layout, const char *value)
{
    g_string_truncate(layout->scratch, 0);
    for (; *value; value++) {
        if (g_ascii_isgraph(*value) && *value != '"' && *value != '%')
            g_string_append_c(layout->scratch, *value);
        else
            g_string_append_printf(layout->scratch, "%%%02X", (unsigned char)*value);
    }
    return keep_scratch(layout);
}

/* The first value given to an attribute stands. None may be empty. */
static void add_attribute(Layout *layout, const char *name, const char *value)
{
    if (!value || !*value)
        return;
    GString *header = g_string_assign(layout->scratch, layout->prefix);
    for (; *name; name++)
        g_string_append_c(header, g_ascii_tolower(*name));
    const char *header_name = keep_scratch(layout);
    if (g_hash_table_add(layout->attributes, (void *)header_name))
        add_header(layout, header_name, layout->percent_encoding ? percent_encoded(layout, value) : value);
}

/* The attribute that one of the event's own headers sets, or NULL. */
static const char *attribute_named_by(const Layout *layout, const char *header)
{
    const char *const prefixes[] = {"ce-", "ce_", layout->prefix};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        size_t size = strlen(prefixes[i]);
        if (g_ascii_strncasecmp(header, prefixes[i], size) == 0 && header[size])
            return header + size;
    }
    return NULL;
}

static const char *source_of(Layout *layout, const outboxd_event *view)
{
    text_append_url(g_string_assign(layout->scratch, "/outboxd/"), view->topic, strlen(view->topic));
    return keep_scratch(layout);
}

/* NULL for a time that RFC 3339 cannot write, such as PostgreSQL's infinity. */
static const char *time_of(Layout *layout, const outboxd_event *view)
{
    enum {
        TM_YEAR_ZERO = 1900,
        LAST_YEAR = 9999
    };
    Micros fraction = (view->created_at_us % SECOND + SECOND) % SECOND;
    time_t seconds = (view->created_at_us - fraction) / SECOND;
    struct tm utc;
    if (!gmtime_r(&seconds, &utc) || utc.tm_year < -TM_YEAR_ZERO || utc.tm_year > LAST_YEAR - TM_YEAR_ZERO)
        return NULL;
    g_string_printf(layout->scratch, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", utc.tm_year + TM_YEAR_ZERO, utc.tm_mon + 1,
                    utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec, (int)fraction);
    return keep_scratch(layout);
}

static void add_attributes(Layout *layout, const outboxd_event *view)
{
    add_attribute(layout, "specversion", "1.0");
    add_attribute(layout, "id", view->id);
    for (size_t i = 0; i < view->header_count; i++) {
        const char *attribute = attribute_named_by(layout, view->headers[i].name);
        if (attribute)
            add_attribute(layout, attribute, view->headers[i].value);
    }
    add_attribute(layout, "source", source_of(layout, view));
    add_attribute(layout, "type", view->type);
    add_attribute(layout, "type", view->topic);
    add_attribute(layout, "time", time_of(layout, view));
    add_attribute(layout, "subject", view->key.data);
    add_attribute(layout, "partitionkey", view->key.data);
    add_attribute(layout, "traceparent", event_header(view, "traceparent"));
    add_attribute(layout, "correlationid", event_header(view, "correlation-id"));
}

static Event *lay_out(Layout *layout, Event *event)
{
    outboxd_event view = event->view;
    g_array_set_size(layout->headers, 0);
    add_attributes(layout, &view);
    for (size_t i = 0; i < view.header_count; i++) {
        if (!attribute_named_by(layout, view.headers[i].name))
            add_header(layout, view.headers[i].name, view.headers[i].value);
    }
    /* Every binding carries datacontenttype in the protocol's own content type. */
    if (view.payload.data && !event_header(&view, "content-type"))
        add_header(layout, "content-type", view.payload_is_binary ? "application/octet-stream" : "application/json");
    view.headers = (outboxd_header *)layout->headers->data;
    view.header_count = layout->headers->len;
    view.header_types = NULL;
    return event_reshape(event, &view);
}

void format_cloudevents(const outboxd_traits *traits, GPtrArray *events)
{
    g_autoptr(GArray) headers = g_array_new(false, false, sizeof(outboxd_header));
    g_autoptr(GHashTable) attributes = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GStringChunk) texts = g_string_chunk_new(4096);
    g_autoptr(GString) scratch = g_string_new(NULL);
    const char *prefix = traits->cloudevents_prefix ? traits->cloudevents_prefix : "ce-";
    Layout layout = {prefix, traits->cloudevents_percent_encoding, headers, attributes, texts, scratch};
    for (unsigned i = 0; i < events->len; i++) {
        events->pdata[i] = lay_out(&layout, events->pdata[i]);
        g_hash_table_remove_all(attributes);
        g_string_chunk_clear(texts);
    }
}
