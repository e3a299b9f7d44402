#include "config/transport.h"

#include "config/options.h"
#include "config/units.h"

static bool read_topics(TransportConfig *transport, GError **error)
{
    g_auto(GStrv) words = g_strsplit_set(section_text(transport->section, "topics"), ", \t", -1);
    g_autoptr(GStrvBuilder) topics = g_strv_builder_new();
    for (char **word = words; *word; word++) {
        if (strpbrk(*word, "[]{}"))
            return section_fail(transport->section, "topics", error, "only * and ? are wildcards; list each topic");
        if (**word)
            g_strv_builder_add(topics, *word);
    }
    transport->topics = g_strv_builder_end(topics);
    return transport->topics[0] ||
           section_fail(transport->section, "topics", error, "name at least one topic, or * for all");
}

static Micros duration(const Section *section, const char *key)
{
    return section_number(section, key) * MILLISECOND;
}

static bool read_policy(const Section *section, Policy *policy, GError **error)
{
    *policy = (Policy){
        .timeout = duration(section, "timeout"),
        .max_attempts = section_number(section, "max_attempts"),
        .retry_for = duration(section, "retry_for"),
        .backoff_base = duration(section, "backoff_base"),
        .backoff_cap = duration(section, "backoff_cap"),
        .budget_burst = (double)section_number(section, "retry_budget_burst"),
        .breaker_threshold = section_number(section, "breaker_threshold"),
        .breaker_cooldown = duration(section, "breaker_cooldown"),
        .breaker_cooldown_max = duration(section, "breaker_cooldown_max"),
        .max_in_flight = section_number(section, "max_in_flight"),
        .dead_letter_holds_key = g_str_equal(section_text(section, "on_dead_letter"), "hold"),
        .on_unknown = section_number(section, "on_unknown") ? UNKNOWN_DEAD_LETTER : UNKNOWN_RESEND,
    };
    if (!units_parse_number(section_text(section, "retry_budget_ratio"), &policy->budget_ratio))
        return section_fail(section, "retry_budget_ratio", error, "expected a number such as 0.2");
    if (!units_parse_rate(section_text(section, "retry_budget_rate"), &policy->budget_rate))
        return section_fail(section, "retry_budget_rate", error, "expected a rate such as 10/s");
    const char *limit = section_text(section, "rate_limit");
    if (g_ascii_strcasecmp(limit, "none") != 0 &&
        !(units_parse_rate(limit, &policy->rate_limit) && policy->rate_limit > 0))
        return section_fail(section, "rate_limit", error, "expected none, or a rate such as 10/s or 300/min");
    return section_require(section, "timeout", 1, "1ms", error) &&
           section_require(section, "connect_timeout", 1, "1ms", error) &&
           section_require(section, "max_attempts", 1, "1", error) &&
           section_require(section, "retry_budget_burst", 1, "1", error) &&
           section_require(section, "breaker_threshold", 1, "1", error) &&
           section_require(section, "breaker_cooldown", 1, "1ms", error) &&
           section_require(section, "breaker_cooldown_max", 1, "1ms", error) &&
           section_require(section, "max_in_flight", 1, "1", error);
}

TransportConfig *transport_config_new(Section *section, GError **error)
{
    TransportConfig *transport = g_new0(TransportConfig, 1);
    transport->section = section;
    if (section_bind(section, transport_options, error) && read_topics(transport, error) &&
        read_policy(section, &transport->policy, error))
        return transport;
    transport_config_free(transport);
    return NULL;
}

void transport_config_free(TransportConfig *transport)
{
    g_strfreev(transport->topics);
    g_free(transport);
}

/* Whether `wide` matches all that `narrow` does. A * of `narrow` must fall inside a * of `wide`, so it is stretched
 * to more characters than `wide` has question marks. */
static bool covers(const char *wide, const char *narrow)
{
    g_autofree char *stretch = g_strnfill(strlen(wide), '\1');
    g_autoptr(GString) example = g_string_new(narrow);
    g_string_replace(example, "*", stretch, 0);
    g_autoptr(GString) shortest = g_string_new(narrow);
    g_string_replace(shortest, "*", "", 0);
    return g_pattern_match_simple(wide, example->str) && g_pattern_match_simple(wide, shortest->str);
}

static const TransportConfig *first_to_cover(const GPtrArray *transports, const char *topic)
{
    for (unsigned i = 0; i < transports->len; i++) {
        const TransportConfig *transport = transports->pdata[i];
        for (char **wide = transport->topics; *wide; wide++) {
            if (covers(*wide, topic))
                return transport;
        }
    }
    return NULL;
}

bool transport_config_check_routing(const GPtrArray *transports, GError **error)
{
    for (unsigned i = 0; transports->len > 1 && i < transports->len; i++) {
        const TransportConfig *transport = transports->pdata[i], *winner = NULL;
        if (!section_find(transport->section, "topics"))
            return section_fail(transport->section, NULL, error,
                                "with several transports, each needs a line `topics = ...`");
        for (char **topic = transport->topics; *topic && winner != transport; topic++)
            winner = first_to_cover(transports, *topic);
        if (winner && winner != transport)
            return section_fail(
                transport->section, "topics", error,
                "shadowed: [transport %s] above takes these topics, and an event goes to one transport; "
                "put the narrower section first, or write one event for each destination",
                winner->section->name);
    }
    return true;
}
