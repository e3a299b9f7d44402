/* Posts distinct callbacks, signed as Stripe does, over keep-alive connections that each wait for their answer.
 * All are signed before the clock starts. It fails on any answer but "200 OK", and prints its figures as JSON.
 *
 *     callbacks PORT SECRET COUNT CONNECTIONS BODY_BYTES */
#include <arpa/inet.h>
#include <err.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

typedef struct {
    int fd;
    gint64 sent_at_us;
    size_t filled;
    char answer[512];
} Client;

static char *sign_request(const char *secret, int body_bytes)
{
    g_autofree char *id = g_uuid_string_random();
    g_autoptr(GString) body = g_string_new(NULL);
    g_string_printf(body, "{\"id\":\"%s\",\"data\":\"", id);
    while ((int)body->len < body_bytes - 2)
        g_string_append_c(body, "0123456789abcdef"[g_random_int() % 16]);
    g_string_append(body, "\"}");
    gint64 now = g_get_real_time() / G_USEC_PER_SEC;
    g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT ".%s", now, body->str);
    g_autofree char *mac =
        g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)secret, strlen(secret), text, -1);
    return g_strdup_printf("POST /payments HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                           "Stripe-Signature: t=%" G_GINT64_FORMAT ",v1=%s\r\nContent-Length: %zu\r\n\r\n%s",
                           now, mac, body->len, body->str);
}

static void connect_client(Client *client, int port, int epoll_fd)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    client->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (client->fd < 0 || connect(client->fd, (const struct sockaddr *)&address, sizeof address) ||
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, client->fd, &(struct epoll_event){EPOLLIN, {.ptr = client}}))
        err(1, "cannot connect");
}

static void send_next(Client *client, GQueue *unsent)
{
    g_autofree char *request = g_queue_pop_head(unsent);
    client->filled = 0;
    client->sent_at_us = g_get_monotonic_time();
    if (request && write(client->fd, request, strlen(request)) != (ssize_t)strlen(request))
        err(1, "cannot send");
}

static bool read_whole_answer(Client *client)
{
    ssize_t size = read(client->fd, client->answer + client->filled, sizeof client->answer - 1 - client->filled);
    if (size <= 0)
        errx(1, "the connection was closed");
    client->filled += size;
    client->answer[client->filled] = '\0';
    if (strncmp(client->answer, "HTTP/1.1 200", MIN(client->filled, strlen("HTTP/1.1 200"))) != 0)
        errx(1, "refused: %s", client->answer);
    return g_str_has_suffix(client->answer, "\r\n\r\nOK");
}

static int compare_times(const void *left, const void *right)
{
    return (*(const gint64 *)left > *(const gint64 *)right) - (*(const gint64 *)left < *(const gint64 *)right);
}

static int number(const char *text)
{
    gint64 value;
    if (!g_ascii_string_to_signed(text, 10, 1, G_MAXINT, &value, NULL))
        errx(2, "%s is not a positive number", text);
    return (int)value;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: callbacks PORT SECRET COUNT CONNECTIONS BODY_BYTES");
    size_t count = number(argv[3]);
    int connections = number(argv[4]);
    GQueue unsent = G_QUEUE_INIT;
    while (unsent.length < count)
        g_queue_push_tail(&unsent, sign_request(argv[2], number(argv[5])));

    int epoll_fd = epoll_create1(0);
    g_autofree Client *clients = g_new0(Client, connections);
    g_autofree struct epoll_event *ready = g_new(struct epoll_event, connections);
    g_autofree gint64 *waits_us = g_new(gint64, count);
    gint64 started_us = g_get_monotonic_time();
    for (int i = 0; i < connections; i++) {
        connect_client(&clients[i], number(argv[1]), epoll_fd);
        send_next(&clients[i], &unsent);
    }
    for (size_t answered = 0; answered < count;) {
        for (int i = epoll_wait(epoll_fd, ready, connections, -1); i-- > 0;) {
            Client *client = ready[i].data.ptr;
            if (!read_whole_answer(client))
                continue;
            waits_us[answered++] = g_get_monotonic_time() - client->sent_at_us;
            send_next(client, &unsent);
        }
    }
    double seconds = (double)(g_get_monotonic_time() - started_us) / G_USEC_PER_SEC;
    qsort(waits_us, count, sizeof *waits_us, compare_times);
    gint64 median_us = waits_us[count / 2];
    gint64 p99_us = waits_us[count * 99 / 100];
    printf("{\"events_per_s\": %.1f, \"p50_ms\": %.3f, \"p99_ms\": %.3f}\n", (double)count / seconds,
           (double)median_us / 1000, (double)p99_us / 1000);
    return 0;
}
