#include "cli/plugin_test_checks.h"

#include "cli/plugin_test_network.h"

enum {
    TYPICAL_PAYLOAD_BYTES = 300,
    THROUGHPUT_EVENTS = 20000,
    BUSY_EVENTS = 200,
    MANY_HEADERS = 200
};

#define TEXT(literal) ((outboxd_bytes){(literal), sizeof(literal) - 1})

static char *payload_new(size_t size)
{
    static const char start[] = "{\"" PAYLOAD_MARK "\":\"";
    char *payload = g_strnfill(size, 'x');
    memcpy(payload, start, sizeof start - 1);
    g_strlcpy(payload + size - 2, "\"}", 3);
    return payload;
}

/* Keys never repeat, since a key has one event in flight. */
static void send_plain(Rig *rig, size_t payload_size)
{
    static const outboxd_header headers[] = {{"content-type", "application/json"}};
    g_autofree char *payload = payload_new(payload_size);
    g_autofree char *key = g_strdup_printf("key-%u", g_hash_table_size(rig->in_flight) + g_hash_table_size(rig->ended));
    rig_send(rig, (outboxd_event){.type = "PluginTest",
                                  .key = {key, strlen(key)},
                                  .payload = {payload, payload_size},
                                  .headers = headers,
                                  .header_count = G_N_ELEMENTS(headers)});
}

static void send_several(Rig *rig, int count)
{
    for (int i = 0; i < count; i++)
        send_plain(rig, TYPICAL_PAYLOAD_BYTES);
    rig_await_verdicts(rig);
}

static void must_open(Rig *rig)
{
    if (!rig_open(rig))
        rig_fail(rig, "cannot open it: %s", rig->open_failure);
}

static void pass_with_tally(Rig *rig)
{
    static const char *const names[] = {NULL,          "confirmed", "rejected", "failed",
                                        "unavailable", "throttled", "returned"};
    g_autoptr(GString) tally = g_string_new(NULL);
    for (int verdict = OUTBOXD_CONFIRMED; verdict <= OUTBOXD_RETURNED; verdict++) {
        unsigned count = rig->report->verdicts[verdict];
        if (count)
            g_string_append_printf(tally, "%s%u %s", tally->len ? ", " : "", count, names[verdict]);
    }
    rig_conclude(rig, OUTCOME_PASSED, "%s", tally->str);
}

static void check_verdicts(Rig *rig)
{
    must_open(rig);
    send_several(rig, 1);
    send_several(rig, rig->report->verdicts[OUTBOXD_CONFIRMED] ? 100 : 1);
    rig_close(rig);
    pass_with_tally(rig);
}

static void check_odd_events(Rig *rig)
{
    g_autofree char *long_text = g_strnfill(70000, 'w');
    const outboxd_header awkward[] = {{"empty", ""}, {"%s%n", "%s%n{id}"}, {"şehir", "İstanbul 🦀"}};
    const outboxd_header broken[] = {{"line\r\nbreak", "one\r\nsecond: two"}, {"", "nameless"}};
    const outboxd_header large[] = {{"long", long_text}, {long_text, "long"}};
    outboxd_header many[MANY_HEADERS];
    char names[MANY_HEADERS][sizeof "header-000"];
    for (unsigned i = 0; i < MANY_HEADERS; i++) {
        g_snprintf(names[i], sizeof names[i], "header-%u", i);
        many[i] = (outboxd_header){names[i], "value"};
    }
    const outboxd_bytes payload = TEXT(PAYLOAD_MARK);
    const outboxd_event events[] = {
        {0},
        {.key = TEXT(""), .type = "", .payload = TEXT("")},
        {.key = TEXT("binary"), .payload = TEXT(PAYLOAD_MARK "\0\xff\xfe\r\n"), .payload_is_binary = true},
        {.key = TEXT("a b/../%s%n\"'\\\r\n{key}"), .type = "%s%n\r\n", .payload = payload},
        {.key = {long_text, strlen(long_text)}, .type = long_text, .payload = payload},
        {.payload = payload, .headers = awkward, .header_count = G_N_ELEMENTS(awkward)},
        {.payload = payload, .headers = broken, .header_count = G_N_ELEMENTS(broken)},
        {.payload = payload, .headers = large, .header_count = G_N_ELEMENTS(large)},
        {.payload = payload, .headers = many, .header_count = G_N_ELEMENTS(many)},
        {.payload = payload, .attempts = UINT32_MAX, .may_have_arrived = true},
    };

    must_open(rig);
    for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
        rig_send(rig, events[i]);
    rig_await_verdicts(rig);
    rig_close(rig);
    pass_with_tally(rig);
}

static void check_large_events(Rig *rig)
{
    must_open(rig);
    send_plain(rig, 64 << 10);
    send_plain(rig, 900 << 10);
    send_plain(rig, 8 << 20);
    rig_await_verdicts(rig);
    rig_close(rig);
    pass_with_tally(rig);
}

static void check_unreachable(Rig *rig)
{
    g_autoptr(GError) error = NULL;
    if (!network_cut(&error)) {
        rig_conclude(rig, OUTCOME_SKIPPED, "%s", error->message);
        return;
    }
    if (!rig_open(rig)) {
        rig_conclude(rig, OUTCOME_PASSED, "`open` declines");
        return;
    }
    send_several(rig, 3);
    rig_close(rig);

    const unsigned *verdicts = rig->report->verdicts;
    if (network_refusals() == 0)
        rig_conclude(rig, OUTCOME_SKIPPED, "it makes no network connection");
    else if (verdicts[OUTBOXD_CONFIRMED])
        rig_fail(rig, "it confirmed events that cannot have arrived");
    else if (verdicts[OUTBOXD_REJECTED] || verdicts[OUTBOXD_FAILED])
        rig_fail(rig, "it blamed the events, so an outage would make dead letters; answer OUTBOXD_UNAVAILABLE");
    else
        pass_with_tally(rig);
}

static void check_close_while_busy(Rig *rig)
{
    unsigned count = CLAMP(rig->host.max_in_flight, 1, BUSY_EVENTS);
    must_open(rig);
    send_several(rig, 1);
    for (unsigned i = 1; i < count; i++)
        send_plain(rig, TYPICAL_PAYLOAD_BYTES);
    rig_poll(rig, 0);
    send_plain(rig, TYPICAL_PAYLOAD_BYTES);
    rig_interrupt(rig);
    unsigned abandoned = g_hash_table_size(rig->in_flight);
    rig_close(rig);
    g_usleep(200 * MILLISECOND); /* For a thread that outlives `close` to show itself. */

    must_open(rig);
    send_several(rig, 1);
    rig_close(rig);
    rig_conclude(rig, OUTCOME_PASSED, "closed with %u in flight, and opened again", abandoned);
}

static void check_throughput(Rig *rig)
{
    const unsigned *confirmed = &rig->report->verdicts[OUTBOXD_CONFIRMED];
    rig->guards_events = false;
    must_open(rig);
    send_several(rig, 1);
    if (*confirmed == 0) {
        rig_close(rig);
        rig_conclude(rig, OUTCOME_SKIPPED, "it confirms nothing");
        return;
    }
    Micros started_at = clock_now();
    for (int i = 0; i < THROUGHPUT_EVENTS && clock_now() - started_at < SECOND; i++)
        send_plain(rig, TYPICAL_PAYLOAD_BYTES);
    rig_await_verdicts(rig);
    double seconds = (double)(clock_now() - started_at) / SECOND;
    rig_close(rig);
    rig_conclude(rig, OUTCOME_PASSED, "%.0f events/s of %d bytes, up to %u in flight", (*confirmed - 1) / seconds,
                 TYPICAL_PAYLOAD_BYTES, rig->host.max_in_flight);
}

const Check plugin_checks[] = {
    {"one verdict per event", check_verdicts},
    {"odd events", check_odd_events},
    {"large events", check_large_events},
    {"unreachable destination", check_unreachable},
    {"close while busy", check_close_while_busy},
    {"throughput", check_throughput},
    {0},
};
