/* Two yardsticks that relay a table with a published_at column into Kafka, until they are killed.
 * Usage: marking_loops worker|bare DATABASE_URL BROKERS
 *
 * worker: what teams write by hand. It locks 100 rows, sends them together, updates each, and commits.
 * bare:   the least that polling can do. One thread reads ahead and sends while another updates whole batches by their
 *         addresses. It has no leases, retries or order, and loses rows that commit late. */
#include <glib.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>

#define COLUMNS "id, 'outbox.event.' || aggregatetype, aggregateid, payload"

enum {
    ID,
    TOPIC,
    KEY,
    PAYLOAD,
    CTID,
    SEQ
};

enum {
    BATCHES_AHEAD = 4,
    IDLE_US = 10000
};

typedef struct {
    PGresult *rows;
    int unconfirmed;
} Batch;

static rd_kafka_t *producer;
static GAsyncQueue *free_batches, *confirmed_batches;

static PGresult *query(PGconn *db, const char *sql, const char *parameter)
{
    PGresult *result = PQexecParams(db, sql, parameter != NULL, NULL, &parameter, NULL, NULL, 0);
    if (PQresultStatus(result) == PGRES_FATAL_ERROR)
        g_error("%s", PQerrorMessage(db));
    return result;
}

static void execute(PGconn *db, const char *sql, const char *parameter)
{
    PQclear(query(db, sql, parameter));
}

static PGconn *connect_by_index(const char *url)
{
    PGconn *db = PQconnectdb(url);
    PQclear(PQexec(db, "SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off"));
    return db;
}

static void on_report(rd_kafka_t *client G_GNUC_UNUSED, const rd_kafka_message_t *message, void *unused G_GNUC_UNUSED)
{
    if (message->err)
        g_error("%s", rd_kafka_err2str(message->err));
    Batch *batch = message->_private;
    if (--batch->unconfirmed == 0)
        g_async_queue_push(confirmed_batches, batch);
}

static void start_producer(const char *brokers)
{
    const char *properties[][2] = {{"bootstrap.servers", brokers},
                                   {"enable.idempotence", "true"},
                                   {"linger.ms", "1"},
                                   {"partitioner", "murmur2_random"},
                                   {"socket.nagle.disable", "true"}};
    char problem[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < G_N_ELEMENTS(properties); i++) {
        if (rd_kafka_conf_set(conf, properties[i][0], properties[i][1], problem, sizeof problem) != RD_KAFKA_CONF_OK)
            g_error("%s", problem);
    }
    rd_kafka_conf_set_dr_msg_cb(conf, on_report);
    if (!(producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, problem, sizeof problem)))
        g_error("%s", problem);
}

static void send_batch(Batch *batch)
{
    const PGresult *rows = batch->rows;
    int count = batch->unconfirmed = PQntuples(rows);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, PQgetvalue(rows, 0, TOPIC), NULL);
    for (int row = 0; row < count; row++) {
        rd_kafka_resp_err_t problem = rd_kafka_producev(
            producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_OPAQUE(batch),
            RD_KAFKA_V_HEADER("id", PQgetvalue(rows, row, ID), PQgetlength(rows, row, ID)),
            RD_KAFKA_V_KEY(PQgetvalue(rows, row, KEY), PQgetlength(rows, row, KEY)),
            RD_KAFKA_V_VALUE(PQgetvalue(rows, row, PAYLOAD), PQgetlength(rows, row, PAYLOAD)), RD_KAFKA_V_END);
        if (problem)
            g_error("%s", rd_kafka_err2str(problem));
    }
    rd_kafka_topic_destroy(topic);
}

static void run_worker(PGconn *db)
{
    for (;;) {
        execute(db, "BEGIN", NULL);
        Batch batch = {query(db,
                             "SELECT " COLUMNS " FROM outbox WHERE published_at IS NULL ORDER BY created_at LIMIT 100 "
                             "FOR UPDATE SKIP LOCKED",
                             NULL),
                       0};
        if (PQntuples(batch.rows)) {
            send_batch(&batch);
            rd_kafka_flush(producer, -1);
            g_async_queue_pop(confirmed_batches);
        } else {
            g_usleep(IDLE_US);
        }
        for (int row = 0; row < PQntuples(batch.rows); row++)
            execute(db, "UPDATE outbox SET published_at = now() WHERE id = $1", PQgetvalue(batch.rows, row, ID));
        execute(db, "COMMIT", NULL);
        PQclear(batch.rows);
    }
}

static void *mark_batches(void *db)
{
    for (;;) {
        Batch *batch = g_async_queue_try_pop(confirmed_batches);
        if (!batch) {
            rd_kafka_poll(producer, 100);
            continue;
        }
        g_autoptr(GString) addresses = g_string_new("{");
        for (int row = 0; row < PQntuples(batch->rows); row++) {
            g_string_append(addresses, row ? ",\"" : "\"");
            g_string_append(addresses, PQgetvalue(batch->rows, row, CTID));
            g_string_append_c(addresses, '"');
        }
        execute(db, "UPDATE outbox SET published_at = now() WHERE ctid = ANY ((SELECT $1::tid[])::tid[])",
                g_string_append_c(addresses, '}')->str);
        PQclear(batch->rows);
        g_async_queue_push(free_batches, batch);
    }
    return NULL;
}

static void run_bare(PGconn *reader, PGconn *marker)
{
    static Batch batches[BATCHES_AHEAD];
    for (int i = 0; i < BATCHES_AHEAD; i++)
        g_async_queue_push(free_batches, &batches[i]);
    g_thread_unref(g_thread_new("mark", mark_batches, marker));
    for (char after[24] = "0";;) {
        Batch *batch = g_async_queue_pop(free_batches);
        batch->rows = query(reader,
                            "SELECT " COLUMNS ", ctid, outboxd_seq FROM outbox "
                            /* The condition is spelled as in the index that `init` made. */
                            "WHERE coalesce(published_at IS NULL, false) AND outboxd_seq > $1 "
                            "ORDER BY outboxd_seq LIMIT 4000",
                            after);
        if (PQntuples(batch->rows)) {
            g_strlcpy(after, PQgetvalue(batch->rows, PQntuples(batch->rows) - 1, SEQ), sizeof after);
            send_batch(batch);
        } else {
            PQclear(batch->rows);
            g_async_queue_push(free_batches, batch);
            g_usleep(IDLE_US);
        }
    }
}

int main(int count, char **arguments)
{
    if (count != 4)
        g_error("usage: marking_loops worker|bare DATABASE_URL BROKERS");
    free_batches = g_async_queue_new();
    confirmed_batches = g_async_queue_new();
    start_producer(arguments[3]);
    if (g_str_equal(arguments[1], "worker"))
        run_worker(connect_by_index(arguments[2]));
    else
        run_bare(connect_by_index(arguments[2]), connect_by_index(arguments[2]));
}
