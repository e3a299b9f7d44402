#include "host/format_cloudevents.h"
#include "host/format_debezium.h"

#include <jansson.h>

#define TEXT(literal) ((outboxd_bytes){literal, sizeof(literal) - 1})

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Event, event_free)

static const outboxd_traits kafka = {.cloudevents_prefix = "ce_"};
static const outboxd_traits http = {.cloudevents_percent_encoding = true};

static GPtrArray *batch_of(outboxd_event view)
{
    view.id = "17";
    view.topic = view.topic ? view.topic : "orders";
    GPtrArray *events = g_ptr_array_new();
    g_ptr_array_add(events, event_new(&view));
    return events;
}

static Event *as_cloudevent(const outboxd_traits *traits, outboxd_event view)
{
    g_autoptr(GPtrArray) events = batch_of(view);
    format_cloudevents(traits, events);
    return events->pdata[0];
}

static Event *as_debezium(Converter converter, outboxd_event view)
{
    g_autoptr(GPtrArray) events = batch_of(view);
    format_debezium(converter, converter, (ColumnForms){0}, events);
    return events->pdata[0];
}

static void assert_headers(const Event *event, const char *expected)
{
    g_autoptr(GString) actual = g_string_new(NULL);
    for (size_t i = 0; i < event->view.header_count; i++)
        g_string_append_printf(actual, "%s=%s;", event->view.headers[i].name, event->view.headers[i].value);
    g_assert_cmpstr(actual->str, ==, expected);
}

static void test_cloudevents_attributes(void)
{
    const outboxd_header own[] = {{"traceparent", "00-a-b-01"}, {"Correlation-Id", "c1"}, {"tenant", "t"}};
    g_autoptr(Event) event = as_cloudevent(&kafka, (outboxd_event){.type = "Placed",
                                                                   .key = TEXT("o 1"),
                                                                   .payload = TEXT("{ }"),
                                                                   .headers = own,
                                                                   .header_count = G_N_ELEMENTS(own),
                                                                   .created_at_us = 1700000000000042});
    assert_headers(event, "ce_specversion=1.0;ce_id=17;ce_source=/outboxd/orders;ce_type=Placed;"
                          "ce_time=2023-11-14T22:13:20.000042Z;ce_subject=o 1;ce_partitionkey=o 1;"
                          "ce_traceparent=00-a-b-01;ce_correlationid=c1;"
                          "traceparent=00-a-b-01;Correlation-Id=c1;tenant=t;content-type=application/json;");
    g_assert_cmpstr(event->view.payload.data, ==, "{ }");
}

static void test_cloudevents_of_a_bare_event(void)
{
    g_autoptr(Event) event = as_cloudevent(&kafka, (outboxd_event){.type = "", .created_at_us = -1});
    assert_headers(event, "ce_specversion=1.0;ce_id=17;ce_source=/outboxd/orders;ce_type=orders;"
                          "ce_time=1969-12-31T23:59:59.999999Z;");
    g_assert_null(event->view.payload.data);
}

static void test_cloudevents_own_attributes(void)
{
    const outboxd_header own[] = {{"ce-id", "forged"}, {"CE-SpecVersion", "0.3"}, {"ce-source", "urn:shop"},
                                  {"ce_Tenant", "a"},  {"ce-tenant", "b"},        {"Content-Type", "text/xml"}};
    g_autoptr(Event) event = as_cloudevent(&kafka, (outboxd_event){.payload = TEXT("<a/>"),
                                                                   .headers = own,
                                                                   .header_count = G_N_ELEMENTS(own),
                                                                   .created_at_us = INT64_MAX / 4});
    assert_headers(event, "ce_specversion=1.0;ce_id=17;ce_source=urn:shop;ce_tenant=a;ce_type=orders;"
                          "Content-Type=text/xml;");
}

static void test_cloudevents_percent_encoding(void)
{
    /* The first part is the HTTP binding's own example. */
    g_autoptr(Event) event = as_cloudevent(
        &http, (outboxd_event){
                   .topic = "a b", .key = TEXT("Euro € 😀\"%/\r\n"), .payload = TEXT("\0"), .payload_is_binary = true});
    g_assert_cmpstr(event_header(&event->view, "ce-subject"), ==, "Euro%20%E2%82%AC%20%F0%9F%98%80%22%25/%0D%0A");
    g_assert_cmpstr(event_header(&event->view, "ce-source"), ==, "/outboxd/a%2520b");
    g_assert_cmpstr(event_header(&event->view, "content-type"), ==, "application/octet-stream");
}

#define WRAPPED(schema, payload) "{\"schema\":{" schema "},\"payload\":" payload "}"
#define JSON_COLUMN "\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Json\",\"version\":1"

static void test_debezium_converters(void)
{
    static const struct {
        const char *key, *value, *null_value, *binary_value;
    } expected[] = {
        [CONVERTER_STRING] = {"42", "{\"a\": 1}", NULL, "\xff\x01"},
        [CONVERTER_JSON] = {"\"42\"", "\"{\\\"a\\\": 1}\"", "null", "\"/wE=\""},
        [CONVERTER_JSON_SCHEMA] = {WRAPPED("\"type\":\"string\",\"optional\":false", "\"42\""),
                                   WRAPPED(JSON_COLUMN, "\"{\\\"a\\\": 1}\""), WRAPPED(JSON_COLUMN, "null"),
                                   WRAPPED("\"type\":\"bytes\",\"optional\":true", "\"/wE=\"")},
    };
    for (Converter converter = 0; converter < G_N_ELEMENTS(expected); converter++) {
        g_autoptr(Event) text =
            as_debezium(converter, (outboxd_event){.type = "Placed", .key = TEXT("42"), .payload = TEXT("{\"a\": 1}")});
        g_assert_cmpstr(text->view.key.data, ==, expected[converter].key);
        g_assert_cmpstr(text->view.payload.data, ==, expected[converter].value);
        g_assert_null(text->view.type);

        g_autoptr(Event) empty = as_debezium(converter, (outboxd_event){0});
        g_assert_null(empty->view.key.data);
        g_assert_cmpstr(empty->view.payload.data, ==, expected[converter].null_value);

        g_autoptr(Event) binary =
            as_debezium(converter, (outboxd_event){.payload = TEXT("\xff\x01"), .payload_is_binary = true});
        g_assert_cmpstr(binary->view.payload.data, ==, expected[converter].binary_value);
    }
}

static void test_debezium_escapes(void)
{
    g_autoptr(Event) event = as_debezium(CONVERTER_JSON, (outboxd_event){.key = TEXT("😀/\x7fş€\x1f\n\\😀😀")});
    g_assert_cmpstr(event->view.key.data, ==, "\"\\uD83D\\uDE00/\x7fş€\\u001F\\n\\\\\\uD83D\\uDE00\\uD83D\\uDE00\"");
}

static void test_debezium_json_reads_back(void)
{
    static const int32_t limits[] = {0x30, 0x80, 0xD800, 0x110000};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) text = g_string_new(NULL);
        for (int left = round % 12; left > 0; left--) {
            gunichar c = g_rand_int_range(random, 1, limits[g_rand_int_range(random, 0, G_N_ELEMENTS(limits))]);
            g_string_append_unichar(text, g_unichar_validate(c) ? c : 'x');
        }
        g_autoptr(Event) event = as_debezium(CONVERTER_JSON_SCHEMA, (outboxd_event){.payload = {text->str, text->len}});
        json_t *parsed = json_loadb(event->view.payload.data, event->view.payload.size, 0, NULL);
        g_assert_cmpstr(json_string_value(json_object_get(parsed, "payload")), ==, text->str);
        json_decref(parsed);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cloudevents/attributes", test_cloudevents_attributes);
    g_test_add_func("/cloudevents/bare-event", test_cloudevents_of_a_bare_event);
    g_test_add_func("/cloudevents/own-attributes", test_cloudevents_own_attributes);
    g_test_add_func("/cloudevents/percent-encoding", test_cloudevents_percent_encoding);
    g_test_add_func("/debezium/converters", test_debezium_converters);
    g_test_add_func("/debezium/escapes", test_debezium_escapes);
    g_test_add_func("/debezium/json-reads-back", test_debezium_json_reads_back);
    return g_test_run();
}
