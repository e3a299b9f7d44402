#include "config/options.h"

#define OPTION(key, kind, fallback, text)                                                                              \
    {                                                                                                                  \
        .name = (key), .type = (kind), .default_value = (fallback), .help = (text)                                     \
    }
#define CHOICE(key, list, fallback, text)                                                                              \
    {                                                                                                                  \
        .name = (key), .type = OUTBOXD_CHOICE, .words = (list), .default_value = (fallback), .help = (text)            \
    }
#define FLAGGED(key, bits, text)                                                                                       \
    {                                                                                                                  \
        .name = (key), .flags = (bits), .help = (text)                                                                 \
    }

/* clang-format off */
const outboxd_option daemon_options[] = {
    OPTION("listen", OUTBOXD_TEXT, NULL, "address and port for /metrics, /healthz and /readyz"),
    OPTION("lease", OUTBOXD_DURATION, "10s", "how long a silent relay keeps its share of the keys"),
    OPTION("shutdown_timeout", OUTBOXD_DURATION, "10s", "how long a stop or reload may take"),
    OPTION("memory_limit", OUTBOXD_SIZE, "32MB", "memory for buffered events"),
    CHOICE("log_format", "text json", "text", "how log lines are written"),
    CHOICE("log_level", "error warning info debug", "info", "debug logs every delivery"),
    OPTION("plugin_dir", OUTBOXD_TEXT, PLUGIN_DIR, "where plugins are looked up by name"),
    {0},
};

const outboxd_option database_options[] = {
    FLAGGED("url", OUTBOXD_SECRET, "a libpq URI or conninfo; PG* variables fill in the rest"),
    FLAGGED("password", OUTBOXD_SECRET, "the password, free of URI escaping"),
    OPTION("poll_interval", OUTBOXD_DURATION, "100ms", "the longest wait when idle and no wake-up arrives"),
    OPTION("timeout", OUTBOXD_DURATION, "15s", "deadline of one of the relay's statements"),
    {0},
};

const outboxd_option transport_options[] = {
    FLAGGED("plugin", OUTBOXD_REQUIRED, "kafka, amqp, http, file, another name in plugin_dir, or a path"),
    OPTION("topics", OUTBOXD_TEXT, "*", "globs, separated by commas; the first section that matches wins"),
    OPTION("timeout", OUTBOXD_DURATION, "30s", "deadline of one send"),
    OPTION("connect_timeout", OUTBOXD_DURATION, "5s", "deadline of one connect"),
    OPTION("max_attempts", OUTBOXD_INTEGER, "8", "attempts before an event is a dead letter"),
    OPTION("retry_for", OUTBOXD_DURATION, "24h", "how long to keep trying until a later send is confirmed"),
    OPTION("backoff_base", OUTBOXD_DURATION, "1s", "the wait is uniform in 0..min(cap, base * 2^attempts)"),
    OPTION("backoff_cap", OUTBOXD_DURATION, "30s", "the longest wait between attempts"),
    OPTION("retry_budget_ratio", OUTBOXD_TEXT, "0.2", "retry tokens earned by each success"),
    OPTION("retry_budget_rate", OUTBOXD_TEXT, "10/s", "retry tokens earned by time"),
    OPTION("retry_budget_burst", OUTBOXD_INTEGER, "100", "the most retry tokens that can be saved up"),
    OPTION("breaker_threshold", OUTBOXD_INTEGER, "5", "failures in a row that open the breaker"),
    OPTION("breaker_cooldown", OUTBOXD_DURATION, "1s", "the wait before the first probe; it doubles"),
    OPTION("breaker_cooldown_max", OUTBOXD_DURATION, "30s", "the longest wait between probes"),
    OPTION("rate_limit", OUTBOXD_TEXT, "none", "such as 10/s or 300/min, for all relays together"),
    OPTION("max_in_flight", OUTBOXD_INTEGER, NULL, "unconfirmed events; the plugin has its own default"),
    CHOICE("on_dead_letter", "hold continue", "hold", "whether a dead letter holds its key's later events"),
    CHOICE("on_unknown", "resend dead_letter", "resend", "for an event that may have arrived, with no lookup"),
    OPTION("keep_delivered", OUTBOXD_DURATION, "0", "how long delivered events stay in outboxd.delivered"),
    OPTION("dead_letter_retention", OUTBOXD_DURATION, "forever", "then dead letters are discarded"),
    OPTION("reply_inbox", OUTBOXD_TEXT, NULL, "the inbox that gets each answer and each dead letter"),
    CHOICE("format", "raw cloudevents debezium", "raw", "how an event is laid out for the destination"),
    CHOICE("key_converter", "string json json-schema", "string", "for format = debezium"),
    CHOICE("value_converter", "string json json-schema", "string", "for format = debezium"),
    {0},
};

const outboxd_option outbox_options[] = {
    FLAGGED("table", OUTBOXD_REQUIRED, "the table, quoted as in SQL"),
    OPTION("topic", OUTBOXD_TEXT, NULL, "a template over the table's columns"),
    OPTION("id_column", OUTBOXD_TEXT, NULL, "the event's id"),
    OPTION("key_column", OUTBOXD_TEXT, NULL, "events with one key keep their order"),
    OPTION("type_column", OUTBOXD_TEXT, NULL, "the event's type"),
    OPTION("payload_column", OUTBOXD_TEXT, NULL, "text, json, jsonb, xml or bytea"),
    OPTION("headers_column", OUTBOXD_TEXT, NULL, "a JSON object"),
    OPTION("created_column", OUTBOXD_TEXT, NULL, "when the event was written"),
    OPTION("due_column", OUTBOXD_TEXT, NULL, "the event is not sent before this time"),
    OPTION("next_attempt_column", OUTBOXD_TEXT, NULL, "likewise, and each failure writes the next attempt's time"),
    OPTION("time_zone", OUTBOXD_TEXT, NULL, "of timestamps that have none: UTC, or such as Europe/Istanbul"),
    OPTION("order_column", OUTBOXD_TEXT, NULL, "an integer that the insert draws from a sequence"),
    OPTION("published_column", OUTBOXD_TEXT, NULL, "set on delivery; without one, rows are deleted"),
    OPTION("header.*", OUTBOXD_TEXT, NULL, "adds a header; a template over the table's columns"),
    OPTION("pending_when", OUTBOXD_TEXT, NULL, "an SQL condition: the row is not yet delivered"),
    OPTION("set_published", OUTBOXD_TEXT, NULL, "SQL assignments that mark a row as delivered"),
    OPTION("published_when", OUTBOXD_TEXT, NULL, "an SQL condition: keep_delivered may delete the row"),
    OPTION("keep_delivered", OUTBOXD_DURATION, "forever", "how long marked rows stay in the table"),
    CHOICE("capture", "poll logical", "poll", "logical reads the WAL and leaves the table as it is"),
    OPTION("slot", OUTBOXD_TEXT, NULL, "the replication slot; default outboxd_NAME"),
    OPTION("publication", OUTBOXD_TEXT, NULL, "the publication; default outboxd_NAME"),
    CHOICE("existing_rows", "send skip", "send", "for rows that are in the table when capture starts"),
    {0},
};

const outboxd_option inbox_options[] = {
    FLAGGED("plugin", OUTBOXD_REQUIRED, "http, kafka, amqp, none, another name in plugin_dir, or a path"),
    OPTION("timeout", OUTBOXD_DURATION, "30s", "deadline of one request to the source"),
    OPTION("connect_timeout", OUTBOXD_DURATION, "5s", "deadline of one connect"),
    OPTION("max_attempts", OUTBOXD_INTEGER, "8", "calls of inbox_fail before a message is quarantined"),
    OPTION("backoff_base", OUTBOXD_DURATION, "1s", "a failed message waits up to min(cap, base * 2^attempts)"),
    OPTION("backoff_cap", OUTBOXD_DURATION, "30s", "the longest wait between attempts"),
    OPTION("keep_processed", OUTBOXD_DURATION, "30d", "how long processed messages keep their payloads"),
    OPTION("remember_ids", OUTBOXD_DURATION, "forever", "how long a message id marks a duplicate"),
    OPTION("store_headers", OUTBOXD_TEXT, NULL, "headers to store although their names are those of credentials"),
    {0},
};
/* clang-format on */
