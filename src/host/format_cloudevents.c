#include "host/format_cloudevents.h"

#include "base/text.h"

#include <time.h>

typedef struct {
    const char *prefix;
    bool percent_encoding;
    GArray *headers;
    GByteArray *types;      /* An OUTBOXD_HEADER_* for each of `headers`. */
    GHashTable *attributes; /* The names of those among `headers`. */
    GStringChunk *texts;
    GString *scratch;
    const char *defect; /* Why this event makes no valid CloudEvent, or NULL. */
} Layout;

static const char *keep_scratch(Layout *layout)
{
    return g_string_chunk_insert_len(layout->texts, layout->scratch->str, (gssize)layout->scratch->len);
}

static void add_header(Layout *layout, const char *name, const char *value, uint8_t type)
{
    g_array_append_vals(layout->headers, &(outboxd_header){name, value}, 1);
    g_byte_array_append(layout->types, &type, 1);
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
        add_header(layout, header_name, layout->percent_encoding ? percent_encoded(layout, value) : value,
                   OUTBOXD_HEADER_TEXT);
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
static const char *format_time(Layout *layout, Micros time)
{
    enum {
        TM_YEAR_ZERO = 1900,
        LAST_YEAR = 9999
    };
    Micros fraction = (time % SECOND + SECOND) % SECOND;
    time_t seconds = (time - fraction) / SECOND;
    struct tm utc;
    if (!gmtime_r(&seconds, &utc) || utc.tm_year < -TM_YEAR_ZERO || utc.tm_year > LAST_YEAR - TM_YEAR_ZERO)
        return NULL;
    g_string_printf(layout->scratch, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", utc.tm_year + TM_YEAR_ZERO, utc.tm_mon + 1,
                    utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec, (int)fraction);
    return keep_scratch(layout);
}

static void refuse(Layout *layout, const char *header, const char *reason)
{
    g_string_printf(layout->scratch, "the header %.64s %s; correct the row, then replay it", header, reason);
    layout->defect = keep_scratch(layout);
}

/* PostgreSQL writes a space for the T, and may leave out the zone's minutes; RFC 3339 allows neither. */
static const char *own_time(Layout *layout, const outboxd_header *header)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(header->value, NULL);
    if (!time) {
        refuse(layout, header->name, "holds no time with a zone, such as 2026-03-01T10:20:30Z");
        return NULL;
    }
    const char *value = header->value;
    size_t size = strlen(value);
    bool is_rfc_3339 = size > strlen("2026-03-01T10:20:30") && value[strlen("2026-03-01")] == 'T' &&
                       value[strlen("2026-03-01T10")] == ':' && (value[size - 1] == 'Z' || value[size - 3] == ':');
    return is_rfc_3339 ? value
                       : format_time(layout, g_date_time_to_unix(time) * SECOND + g_date_time_get_microsecond(time));
}

/* Every binding carries this attribute in the protocol's own content type, and forbids it as a header. */
static bool is_content_type(const char *attribute)
{
    return attribute && g_ascii_strcasecmp(attribute, "datacontenttype") == 0;
}

static void add_own_attribute(Layout *layout, const char *attribute, const outboxd_header *header)
{
    if (!*header->value || is_content_type(attribute))
        return;
    if (attribute[strspn(attribute, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS)])
        refuse(layout, header->name, "names no CloudEvents attribute: those have only letters and digits");
    else if (g_ascii_strcasecmp(attribute, "data") == 0)
        refuse(layout, header->name, "names no CloudEvents attribute: the data is the payload");
    else if (g_ascii_strcasecmp(attribute, "time") == 0)
        add_attribute(layout, attribute, own_time(layout, header));
    else
        add_attribute(layout, attribute, header->value);
}

static void add_attributes(Layout *layout, const outboxd_event *view)
{
    add_attribute(layout, "specversion", "1.0");
    add_attribute(layout, "id", view->id);
    for (size_t i = 0; i < view->header_count; i++) {
        const char *attribute = attribute_named_by(layout, view->headers[i].name);
        if (attribute)
            add_own_attribute(layout, attribute, &view->headers[i]);
    }
    add_attribute(layout, "source", source_of(layout, view));
    add_attribute(layout, "type", view->type);
    add_attribute(layout, "type", view->topic);
    add_attribute(layout, "time", format_time(layout, view->created_at_us));
    add_attribute(layout, "subject", view->key.data);
    add_attribute(layout, "partitionkey", view->key.data);
    add_attribute(layout, "traceparent", event_header(view, "traceparent"));
    add_attribute(layout, "correlationid", event_header(view, "correlation-id"));
}

static void add_plain_headers(Layout *layout, const outboxd_event *view)
{
    const char *content_type = NULL;
    for (size_t i = 0; i < view->header_count && !content_type; i++) {
        if (is_content_type(attribute_named_by(layout, view->headers[i].name)) && *view->headers[i].value)
            content_type = view->headers[i].value;
    }
    for (size_t i = 0; i < view->header_count; i++) {
        const outboxd_header *own = &view->headers[i];
        bool is_replaced = content_type && g_ascii_strcasecmp(own->name, "content-type") == 0;
        if (!is_replaced && !attribute_named_by(layout, own->name))
            add_header(layout, own->name, own->value, view->header_types ? view->header_types[i] : OUTBOXD_HEADER_TEXT);
    }
    if (!content_type && view->payload.data && !event_header(view, "content-type"))
        content_type = view->payload_is_binary ? "application/octet-stream" : "application/json";
    if (content_type)
        add_header(layout, "content-type", content_type, OUTBOXD_HEADER_TEXT);
}

static Event *lay_out(Layout *layout, Event *event)
{
    outboxd_event view = event->view;
    g_array_set_size(layout->headers, 0);
    g_byte_array_set_size(layout->types, 0);
    layout->defect = NULL;
    add_attributes(layout, &view);
    add_plain_headers(layout, &view);
    /* The text must live as long as the event, so it is copied with it, as a last header that is then taken off. */
    if (layout->defect)
        add_header(layout, "", layout->defect, OUTBOXD_HEADER_TEXT);
    view.headers = (outboxd_header *)layout->headers->data;
    view.header_count = layout->headers->len;
    view.header_types = view.header_types ? layout->types->data : NULL;
    event = event_reshape(event, &view);
    if (layout->defect)
        event->defect = event->view.headers[--event->view.header_count].value;
    return event;
}

void format_cloudevents(const outboxd_traits *traits, GPtrArray *events)
{
    g_autoptr(GArray) headers = g_array_new(false, false, sizeof(outboxd_header));
    g_autoptr(GByteArray) types = g_byte_array_new();
    g_autoptr(GHashTable) attributes = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GStringChunk) texts = g_string_chunk_new(4096);
    g_autoptr(GString) scratch = g_string_new(NULL);
    const char *prefix = traits->cloudevents_prefix ? traits->cloudevents_prefix : "ce-";
    Layout layout = {prefix, traits->cloudevents_percent_encoding, headers, types, attributes, texts, scratch, NULL};
    for (unsigned i = 0; i < events->len; i++) {
        events->pdata[i] = lay_out(&layout, events->pdata[i]);
        g_hash_table_remove_all(attributes);
        g_string_chunk_clear(texts);
    }
}
