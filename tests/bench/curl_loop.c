/* The yardstick for the http transport: libcurl posting one body over and over, with no database and no order.
 *
 * usage: curl_loop URL REQUESTS CONNECTIONS BODY_BYTES */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t discard(char *data, size_t size, size_t count, void *user)
{
    (void)data;
    (void)user;
    return size * count;
}

static void post(CURLM *multi, CURL *easy, long number)
{
    char line[64];
    snprintf(line, sizeof line, "Idempotency-Key: %lx", number);
    struct curl_slist *headers = curl_slist_append(curl_slist_append(NULL, line), "Content-Type: application/json");
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, headers);
    curl_multi_add_handle(multi, easy);
}

/* Returns the handle, for the next request. */
static CURL *finish(CURLM *multi, const CURLMsg *message)
{
    CURL *easy = message->easy_handle;
    long status = 0;
    void *headers = NULL;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &headers);
    if (status != 200) {
        fprintf(stderr, "HTTP %ld: %s\n", status, curl_easy_strerror(message->data.result));
        exit(1);
    }
    curl_multi_remove_handle(multi, easy);
    curl_slist_free_all(headers);
    return easy;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    long requests = strtol(argv[2], NULL, 10);
    long connections = strtol(argv[3], NULL, 10);
    size_t size = strtoul(argv[4], NULL, 10);
    char *body = calloc(size + 1, 1);
    memset(body, 'x', size);

    CURLM *multi = curl_multi_init();
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, connections);
    long started = 0;
    while (started < connections && started < requests) {
        CURL *easy = curl_easy_init();
        curl_easy_setopt(easy, CURLOPT_URL, argv[1]);
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
        curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body);
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard);
        post(multi, easy, ++started);
    }
    for (long finished = 0; finished < requests;) {
        int count;
        curl_multi_poll(multi, NULL, 0, 1000, NULL);
        curl_multi_perform(multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(multi, &count)); finished++) {
            CURL *easy = finish(multi, message);
            if (started < requests)
                post(multi, easy, ++started);
        }
    }
    free(body);
    return 0;
}
