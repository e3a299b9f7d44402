#include "core/event.h"

enum {
    LONGEST_SUMMARY = 1000
};
#define LONGEST_RETRY_AFTER_MS ((int64_t)3600 * 1000)

static size_t text_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static const char *copy_text(char **space, const char *text)
{
    if (!text)
        return NULL;
    const char *copy = *space;
    *space = stpcpy(*space, text) + 1;
    return copy;
}

static outboxd_bytes copy_bytes(char **space, outboxd_bytes bytes)
{
    if (!bytes.data)
        return (outboxd_bytes){0};
    char *copy = memcpy(*space, bytes.data, bytes.size);
    copy[bytes.size] = '\0';
    *space += bytes.size + 1;
    return (outboxd_bytes){copy, bytes.size};
}

static Event *allocate(const Event *state, const outboxd_event *view)
{
    size_t size = sizeof(Event) + view->header_count * sizeof(outboxd_header) + text_size(view->id) +
                  text_size(view->topic) + text_size(view->type) + view->key.size + 1 + view->payload.size + 1;
    if (view->header_types)
        size += view->header_count + 1;
    for (size_t i = 0; i < view->header_count; i++)
        size += text_size(view->headers[i].name) + text_size(view->headers[i].value);

    Event *event = g_malloc(size);
    *event = *state;
    event->size_bytes = MIN(size, UINT32_MAX);
    event->view = *view;
    outboxd_header *headers = (outboxd_header *)(event + 1);
    char *space = (char *)(headers + view->header_count);
    event->view.headers = headers;
    event->view.key = copy_bytes(&space, view->key);
    event->view.topic = copy_text(&space, view->topic);
    event->view.id = copy_text(&space, view->id);
    event->view.type = copy_text(&space, view->type);
    for (size_t i = 0; i < view->header_count; i++) {
        headers[i].name = copy_text(&space, view->headers[i].name);
        headers[i].value = copy_text(&space, view->headers[i].value);
    }
    outboxd_bytes types = {(const char *)view->header_types, view->header_count};
    event->view.header_types = (const uint8_t *)copy_bytes(&space, types).data;
    event->view.payload = copy_bytes(&space, view->payload);
    event->key_hash = event->view.key.data ? g_str_hash(event->view.key.data) : 0;
    return event;
}

Event *event_new(const outboxd_event *view)
{
    static const Event blank;
    return allocate(&blank, view);
}

Event *event_reshape(Event *event, const outboxd_event *view)
{
    Event *reshaped = allocate(event, view);
    g_free(event);
    return reshaped;
}

void event_free(Event *event)
{
    event_clear_answer(event);
    g_free(event);
}

void event_set_answer(Event *event, const outboxd_result *result)
{
    event_clear_answer(event);
    const char *summary = result->summary ? result->summary : "";
    event->answer = g_new(Answer, 1);
    *event->answer = (Answer){
        .summary = g_utf8_make_valid(summary, (gssize)strnlen(summary, LONGEST_SUMMARY)),
        .response = result->response.data ? g_bytes_new(result->response.data, result->response.size) : NULL,
        .retry_after = CLAMP(result->retry_after_ms, 0, LONGEST_RETRY_AFTER_MS) * MILLISECOND,
        .destination_alive = result->destination_alive,
        .may_be_outage = result->may_be_outage,
        .login_refused = result->login_refused,
    };
}

void event_clear_answer(Event *event)
{
    if (!event->answer)
        return;
    g_free(event->answer->summary);
    g_bytes_unref(event->answer->response);
    g_clear_pointer(&event->answer, g_free);
}

const char *event_header(const outboxd_event *view, const char *name)
{
    for (size_t i = 0; i < view->header_count; i++) {
        if (g_ascii_strcasecmp(view->headers[i].name, name) == 0)
            return view->headers[i].value;
    }
    return NULL;
}

int events_compare_seq(const void *left, const void *right)
{
    int64_t first = (*(Event *const *)left)->seq, second = (*(Event *const *)right)->seq;
    return (first > second) - (first < second);
}
