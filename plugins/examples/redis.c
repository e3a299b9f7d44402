/* An outboxd transport for Redis Streams. `send` buffers an XADD; `poll` writes them all and reads the answers.
 *
 *     cc -shared -fPIC $(pkg-config --cflags outboxd hiredis) redis.c -o redis.so $(pkg-config --libs hiredis)
 *     outboxd plugin-test ./redis.so port=6379 stream=scratch
 */
#include <outboxd/plugin.h>

#include <hiredis.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

typedef struct Redis {
    const outboxd_host *host;
    redisContext *connection;   /* NULL while there is none. */
    const outboxd_event **sent; /* Awaiting their answers, which come in order. */
    size_t sent_count;
    char error[160]; /* Why this batch cannot be sent; empty if it can. */
} Redis;

static const outboxd_option options[] = {
    {.name = "host", .type = OUTBOXD_TEXT, .default_value = "127.0.0.1", .help = "the server"},
    {.name = "port", .type = OUTBOXD_INTEGER, .default_value = "6379", .help = "its port"},
    {.name = "password", .type = OUTBOXD_TEXT, .flags = OUTBOXD_SECRET, .help = "for AUTH"},
    {.name = "stream", .type = OUTBOXD_TEMPLATE, .default_value = "{topic}", .help = "the stream to add to"},
    {0},
};

static const outboxd_traits traits = {.max_in_flight = 256};

static struct timeval to_timeval(int64_t ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}

static bool disconnect(Redis *redis, const char *error)
{
    snprintf(redis->error, sizeof redis->error, "Redis: %s", error);
    redisFree(redis->connection);
    redis->connection = NULL;
    return false;
}

/* Every wait has a deadline, so this plugin can do without `interrupt`. */
static bool ensure_connected(Redis *redis)
{
    const outboxd_host *host = redis->host;
    if (redis->connection || redis->error[0])
        return redis->connection != NULL;

    redis->connection = redisConnectWithTimeout(host->option(host, "host"), (int)host->number(host, "port"),
                                                to_timeval(host->connect_timeout_ms));
    if (!redis->connection)
        return disconnect(redis, "out of memory");
    if (redis->connection->err || redisSetTimeout(redis->connection, to_timeval(host->timeout_ms)) != REDIS_OK)
        return disconnect(redis, redis->connection->errstr);

    const char *password = host->option(host, "password");
    redisReply *reply =
        password ? redisCommand(redis->connection, "AUTH %s", password) : redisCommand(redis->connection, "PING");
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        disconnect(redis, reply ? reply->str : redis->connection->errstr);
    freeReplyObject(reply);
    return redis->connection != NULL;
}

static void *redis_open(const outboxd_host *host)
{
    Redis *redis = calloc(1, sizeof *redis);
    const outboxd_event **sent = calloc(host->max_in_flight, sizeof(const outboxd_event *));
    if (!redis || !sent) {
        host->fail(host, NULL, "out of memory");
        free(redis);
        free(sent);
        return NULL;
    }
    *redis = (Redis){.host = host, .sent = sent};
    return redis;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static void redis_send(void *state, const outboxd_event *event)
{
    Redis *redis = state;
    const outboxd_host *host = redis->host;
    const char *problem = NULL;
    char *stream = host->expand(host, host->option(host, "stream"), event, NULL, OUTBOXD_ESCAPE_NONE, NULL, &problem);
    if (!stream) {
        host->done(host, event, &(outboxd_result){.verdict = OUTBOXD_REJECTED, .summary = problem});
        return;
    }
    /* hiredis makes one argument of each %s or %b, whatever bytes it holds. */
    if (ensure_connected(redis) &&
        redisAppendCommand(redis->connection, "XADD %s * id %s key %b type %s payload %b", stream, event->id,
                           or_empty(event->key.data), event->key.size, or_empty(event->type),
                           or_empty(event->payload.data), event->payload.size) != REDIS_OK)
        disconnect(redis, redis->connection->errstr);
    redis->sent[redis->sent_count++] = event;
    free(stream);
}

static outboxd_result judge(const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_STRING)
        return (outboxd_result){.verdict = OUTBOXD_CONFIRMED, .summary = reply->str};
    if (reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "WRONGTYPE", strlen("WRONGTYPE")) == 0)
        return (outboxd_result){
            .verdict = OUTBOXD_FAILED, .summary = "the Redis key is not a stream", .destination_alive = true};
    /* Out of memory, read-only, loading: no event would fare better. The error's text may quote the payload. */
    return (outboxd_result){.verdict = OUTBOXD_UNAVAILABLE, .summary = "Redis refuses XADD: see INFO errorstats"};
}

static void redis_poll(void *state, int timeout_ms)
{
    Redis *redis = state;
    (void)timeout_ms; /* It leaves nothing in flight to wait for. */

    for (size_t i = 0; i < redis->sent_count; i++) {
        void *reply = NULL;
        if (redis->connection && redisGetReply(redis->connection, &reply) != REDIS_OK)
            disconnect(redis, redis->connection->errstr);
        outboxd_result lost = {.verdict = OUTBOXD_UNAVAILABLE, .summary = redis->error, .may_have_arrived = true};
        outboxd_result result = reply ? judge(reply) : lost;
        redis->host->done(redis->host, redis->sent[i], &result);
        freeReplyObject(reply);
    }
    redis->sent_count = 0;
    redis->error[0] = '\0';
}

static bool redis_probe(void *state)
{
    Redis *redis = state;
    if (!ensure_connected(redis))
        redis->host->fail(redis->host, NULL, "%s", redis->error);
    return redis->connection != NULL;
}

static void redis_close(void *state)
{
    Redis *redis = state;
    redisFree(redis->connection);
    free(redis->sent);
    free(redis);
}

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD, .name = "redis",    .options = options,   .traits = &traits,    .open = redis_open,
    .send = redis_send,  .poll = redis_poll, .probe = redis_probe, .close = redis_close,
};
