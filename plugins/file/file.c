/* Appends events to a file as JSON lines. A batch is written under a lock, since relays may share the file, and is
 * confirmed once it is on disk. */
#include <outboxd/plugin.h>

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FLUSH_AT_BYTES = 1 << 20
};

typedef struct {
    const outboxd_host *host;
    const char *path;
    GString *lines;
    GPtrArray *events; /* Those in `lines`. */
} File;

static void append_string(GString *line, const char *text, size_t size)
{
    if (!text) {
        g_string_append(line, "null");
        return;
    }
    g_string_append_c(line, '"');
    for (const char *end = text + size; text < end; text++) {
        unsigned char c = *text;
        if (c < ' ') {
            g_string_append_printf(line, c == '\n' ? "\\n" : "\\u%04x", c);
            continue;
        }
        if (c == '"' || c == '\\')
            g_string_append_c(line, '\\');
        g_string_append_c(line, *text);
    }
    g_string_append_c(line, '"');
}

static void append_member(GString *line, const char *before, const char *text)
{
    append_string(g_string_append(line, before), text, text ? strlen(text) : 0);
}

static void append_line(GString *line, const outboxd_event *event)
{
    append_member(line, "{\"id\":", event->id);
    append_member(line, ",\"topic\":", event->topic);
    append_member(line, ",\"key\":", event->key.data);
    append_member(line, ",\"type\":", event->type);
    g_string_append(line, ",\"headers\":{");
    for (size_t i = 0; i < event->header_count; i++) {
        append_member(line, i ? "," : "", event->headers[i].name);
        append_member(line, ":", event->headers[i].value);
    }
    outboxd_bytes payload = event->payload;
    if (event->payload_is_binary && !g_utf8_validate_len(payload.data, payload.size, NULL)) {
        g_autofree char *encoded = g_base64_encode((const guchar *)payload.data, payload.size);
        append_member(line, "},\"payload_encoding\":\"base64\",\"payload\":", encoded);
    } else {
        append_string(g_string_append(line, "},\"payload\":"), payload.data, payload.size);
    }
    g_string_append(line, "}\n");
}

static bool write_all(int fd, const GString *lines)
{
    for (size_t written = 0; written < lines->len;) {
        ssize_t size = write(fd, lines->str + written, lines->len - written);
        if (size < 0 && errno != EINTR)
            return false;
        written += MAX(size, 0);
    }
    return true;
}

/* A crash or a full disk can leave half a line at the end. Its event was never confirmed, and comes again. */
static bool cut_torn_line(int fd, off_t size)
{
    static const char opening[] = "{\"id\":\"";
    char block[4096];
    off_t end = size;
    for (const char *newline = NULL; end > 0 && !newline;) {
        off_t start = MAX(end - (off_t)sizeof block, 0);
        if (pread(fd, block, end - start, start) != end - start)
            return false;
        newline = memrchr(block, '\n', end - start);
        end = newline ? start + (newline - block) + 1 : start;
    }
    ssize_t torn = end == size ? 0 : pread(fd, block, sizeof opening - 1, end);
    if (torn <= 0)
        return torn == 0;
    /* What is not ours is kept. */
    return memcmp(block, opening, torn) == 0 ? ftruncate(fd, end) == 0 : write(fd, "\n", 1) == 1;
}

static bool sync_directory(const char *path)
{
    g_autofree char *directory = g_path_get_dirname(path);
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

static bool append_durably(int fd, const char *path, const GString *lines)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    if (!S_ISREG(status.st_mode))
        return write_all(fd, lines);
    if (path && (flock(fd, LOCK_EX) != 0 || fstat(fd, &status) != 0 || !cut_torn_line(fd, status.st_size)))
        return false;
    return write_all(fd, lines) && flock(fd, LOCK_UN) == 0 && fdatasync(fd) == 0 &&
           (!path || status.st_size > 0 || sync_directory(path));
}

/* Opened for each batch, so that the file can be rotated by renaming it. Returns 0 or an errno. */
static int write_lines(const File *file)
{
    if (!file->path)
        return append_durably(STDOUT_FILENO, NULL, file->lines) ? 0 : errno;
    /* Opened for reading too, a named pipe would accept events with no reader. */
    bool is_special = g_file_test(file->path, G_FILE_TEST_EXISTS) && !g_file_test(file->path, G_FILE_TEST_IS_REGULAR);
    int fd = open(file->path, (is_special ? O_WRONLY : O_RDWR) | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
    if (fd < 0)
        return errno;
    int cause = append_durably(fd, file->path, file->lines) ? 0 : errno;
    close(fd);
    return cause;
}

static void flush(void *state, int timeout_ms G_GNUC_UNUSED)
{
    File *file = state;
    if (!file->events->len)
        return;
    int cause = write_lines(file);
    g_autofree char *summary = cause ? g_strdup_printf("cannot write to %s: %s",
                                                       file->path ? file->path : "standard output", g_strerror(cause))
                                     : NULL;
    outboxd_result result = {.verdict = cause ? OUTBOXD_UNAVAILABLE : OUTBOXD_CONFIRMED, .summary = summary};
    for (unsigned i = 0; i < file->events->len; i++)
        file->host->done(file->host, file->events->pdata[i], &result);
    g_ptr_array_set_size(file->events, 0);
    g_string_truncate(file->lines, 0);
}

static void send_event(void *state, const outboxd_event *event)
{
    File *file = state;
    append_line(file->lines, event);
    g_ptr_array_add(file->events, (void *)event);
    if (file->lines->len >= FLUSH_AT_BYTES)
        flush(file, 0);
}

static bool probe(void *state)
{
    const File *file = state;
    if (!file->path)
        return true;
    g_autofree char *directory = g_path_get_dirname(file->path);
    if (g_file_test(file->path, G_FILE_TEST_IS_DIR))
        errno = EISDIR;
    else if (access(file->path, W_OK) == 0 || (errno == ENOENT && access(directory, W_OK) == 0))
        return true;
    file->host->fail(file->host, "path", "cannot write to %s: %s; name a file in a directory that the relay may write",
                     file->path, g_strerror(errno));
    return false;
}

static void *open_file(const outboxd_host *host)
{
    const char *path = host->option(host, "path");
    File *file = g_new(File, 1);
    *file = (File){host, g_str_equal(path, "-") ? NULL : path, g_string_new(NULL), g_ptr_array_new()};
    return file;
}

static void close_file(void *state)
{
    File *file = state;
    g_string_free(file->lines, true);
    g_ptr_array_unref(file->events);
    g_free(file);
}

static const outboxd_option options[] = {
    {.name = "path", .default_value = "-", .help = "the file to append JSON lines to; - is standard output"},
    {0},
};

/* Lines are written in order, and a failure fails all that follow it, so any number of a key can be in flight. */
static const outboxd_traits traits = {.max_in_flight = 10000, .key_depth = 10000};

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD, .name = "file", .options = options, .traits = &traits,   .open = open_file,
    .send = send_event,  .poll = flush,  .probe = probe,     .close = close_file,
};
