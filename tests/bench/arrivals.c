/* Reads a benchmark's topics, checks every record, and prints what it measured as JSON. See events.py for the events.
 *
 * With --write it first becomes the application too, and times each event from its INSERT to the consumer. */
#include <glib.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PATIENCE_MS = 60000,
    UUID_LENGTH = 36,
    UUID_LAST_GROUP = 24
};

static char *brokers, *pool_path, *database_url, *insert_sql, **topic_names;
static int count, keys, size, partitions, rate;

static const GOptionEntry OPTIONS[] = {
    {"brokers", 0, 0, G_OPTION_ARG_STRING, &brokers, "Bootstrap servers", NULL},
    {"partitions", 0, 0, G_OPTION_ARG_INT, &partitions, "Partitions of each topic", NULL},
    {"count", 0, 0, G_OPTION_ARG_INT, &count, "Events to expect", NULL},
    {"keys", 0, 0, G_OPTION_ARG_INT, &keys, "Keys that they take turns among; 0 for none", NULL},
    {"size", 0, 0, G_OPTION_ARG_INT, &size, "Bytes of a payload", NULL},
    {"pool", 0, 0, G_OPTION_ARG_FILENAME, &pool_path, "The text that payloads are cut from", NULL},
    {"write", 0, 0, G_OPTION_ARG_STRING, &database_url, "Write the events to this database meanwhile", NULL},
    {"insert", 0, 0, G_OPTION_ARG_STRING, &insert_sql, "The statement that writes event $1", NULL},
    {"rate", 0, 0, G_OPTION_ARG_INT, &rate, "Events to write a second", NULL},
    {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_STRING_ARRAY, &topic_names, NULL, "TOPIC..."},
    {0},
};

typedef struct {
    char *pool;
    gsize pool_size;
    GArray *seen;           /* A byte by event number. */
    int64_t *newest_of_key; /* Event numbers. */
    int arrived;
    int64_t first_ms, last_ms;   /* By the broker's clock. */
    _Atomic int64_t *written_us; /* By event number; only with --write. */
    GString *latencies;
} Tally;

#define FAIL(...) (g_printerr(__VA_ARGS__), g_printerr("\n"), exit(1))

static int64_t number_of(const rd_kafka_message_t *message)
{
    rd_kafka_headers_t *headers;
    const void *id;
    size_t id_size;
    if (rd_kafka_message_headers(message, &headers) || rd_kafka_header_get_last(headers, "id", &id, &id_size) ||
        id_size != UUID_LENGTH)
        FAIL("the record at offset %" PRId64 " has no event id", message->offset);
    return strtoll((const char *)id + UUID_LAST_GROUP, NULL, 16);
}

static bool is_intact(const Tally *tally, const rd_kafka_message_t *message, int64_t number)
{
    static const char head[] = "{\"data\":\"", tail[] = "\"}";
    const size_t head_size = sizeof head - 1, tail_size = sizeof tail - 1;
    const size_t body_size = (size_t)size - head_size - tail_size;
    const char *body = tally->pool + 2 * (number * 7919 % (int64_t)(tally->pool_size / 4));
    const char *payload = message->payload;
    if (message->len != (size_t)size || memcmp(payload, head, head_size) != 0 ||
        memcmp(payload + head_size, body, body_size) != 0 || memcmp(payload + size - tail_size, tail, tail_size) != 0)
        return false;
    if (!keys)
        return !message->key;
    char key[32];
    size_t key_size = (size_t)snprintf(key, sizeof key, "key-%" PRId64, number % keys);
    return message->key_len == key_size && memcmp(message->key, key, key_size) == 0;
}

static void record_arrival(Tally *tally, const rd_kafka_message_t *message)
{
    int64_t number = number_of(message);
    if (number == 0) /* It only opened the path. */
        return;
    if (number > G_MAXINT || (tally->written_us && number > count) || !is_intact(tally, message, number))
        FAIL("event %" PRId64 " is not what was written", number);
    if (number >= tally->seen->len)
        g_array_set_size(tally->seen, (guint)number + 1);
    if (tally->seen->data[number])
        return;
    tally->seen->data[number] = 1;
    tally->arrived++;
    if (keys) {
        if (tally->newest_of_key[number % keys] > number)
            FAIL("event %" PRId64 " was overtaken", number);
        tally->newest_of_key[number % keys] = number;
    }
    int64_t appended_ms = rd_kafka_message_timestamp(message, NULL);
    tally->first_ms = MIN(tally->first_ms, appended_ms);
    tally->last_ms = MAX(tally->last_ms, appended_ms);
    if (tally->written_us)
        g_string_append_printf(tally->latencies, "%s%" PRId64, tally->latencies->len ? "," : "",
                               g_get_monotonic_time() - tally->written_us[number]);
}

/* Gaps are random, as in a Poisson process, so that they cannot fall in step with anyone's polling. */
static void *write_events(void *argument)
{
    Tally *tally = argument;
    PGconn *database = PQconnectdb(database_url);
    PQclear(PQprepare(database, "insert", insert_sql, 0, NULL));
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    int64_t due_us = g_get_monotonic_time() + G_USEC_PER_SEC; /* The consumer is connected by then. */
    for (int number = 1; number <= count; number++) {
        due_us += (int64_t)(-log(1 - g_rand_double(chance)) * G_USEC_PER_SEC / rate);
        int64_t wait_us = due_us - g_get_monotonic_time();
        if (wait_us > 0)
            g_usleep((gulong)wait_us);
        g_autofree char *text = g_strdup_printf("%d", number);
        tally->written_us[number] = g_get_monotonic_time();
        PGresult *result = PQexecPrepared(database, "insert", 1, (const char *[]){text}, NULL, NULL, 0);
        if (PQresultStatus(result) != PGRES_COMMAND_OK)
            FAIL("cannot insert: %s", PQerrorMessage(database));
        PQclear(result);
    }
    PQfinish(database);
    return NULL;
}

static rd_kafka_queue_t *start_consumer(void)
{
    const char *settings[][2] = {
        {"bootstrap.servers", brokers},
        {"socket.nagle.disable", "true"},
        {"fetch.wait.max.ms", "100"},
        {"fetch.error.backoff.ms", "10"},
        /* A full queue would pause fetching for a second. */
        {"queued.min.messages", "10000000"},
        {"queued.max.messages.kbytes", "1000000"},
    };
    char problem[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        if (rd_kafka_conf_set(conf, settings[i][0], settings[i][1], problem, sizeof problem))
            FAIL("%s", problem);
    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, problem, sizeof problem);
    if (!consumer)
        FAIL("%s", problem);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);
    for (char **name = topic_names; *name; name++) {
        rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, *name, NULL);
        for (int partition = 0; partition < partitions; partition++)
            rd_kafka_consume_start_queue(topic, partition, 0, queue);
    }
    return queue;
}

int main(int argc, char **argv)
{
    Tally tally = {.seen = g_array_new(FALSE, TRUE, 1), .first_ms = INT64_MAX, .latencies = g_string_new("")};
    g_autoptr(GError) error = NULL;
    g_autoptr(GOptionContext) options = g_option_context_new(NULL);
    g_option_context_add_main_entries(options, OPTIONS, NULL);
    if (!g_option_context_parse(options, &argc, &argv, &error) ||
        !g_file_get_contents(pool_path, &tally.pool, &tally.pool_size, &error))
        FAIL("%s", error->message);
    tally.newest_of_key = g_new0(int64_t, keys);

    rd_kafka_queue_t *queue = start_consumer();
    GThread *writer = NULL;
    if (database_url) {
        tally.written_us = g_new0(_Atomic int64_t, count + 1);
        writer = g_thread_new("writer", write_events, &tally);
    }
    while (tally.arrived < count) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, PATIENCE_MS);
        if (!message)
            FAIL("only %d of %d events arrived", tally.arrived, count);
        if (message->err)
            FAIL("%s", rd_kafka_message_errstr(message));
        record_arrival(&tally, message);
        rd_kafka_message_destroy(message);
    }
    if (writer)
        g_thread_join(writer);
    printf("{\"span_ms\": %" PRId64 ", \"latencies_us\": [%s]}\n", tally.last_ms - tally.first_ms,
           tally.latencies->str);
    return 0;
}
