#include "config/environment.h"

#include <glib/gstdio.h>
#include <pthread.h>

#define BLANKS " \t\r"

typedef struct {
    GHashTable *values; /* Empty if the file is absent or unreadable. */
    GStatBuf status;    /* Zero if it is absent. */
    bool is_unreadable;
} Reading;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the next three. */
static char *path;
static Reading first;
static GHashTable *latest_values;

/* ---- The syntax of systemd's EnvironmentFile ---- */

/* Starts at the opening quote, and returns what follows the closing one. */
static const char *read_quoted(const char *text, GString *value)
{
    char quote = *text++;
    for (; *text && *text != quote; text++) {
        bool is_escaped = quote == '"' && *text == '\\' && text[1] && strchr("\"\\`$\n", text[1]);
        text += is_escaped;
        if (!is_escaped || *text != '\n')
            g_string_append_c(value, *text);
    }
    return *text ? text + 1 : text;
}

/* Starts after the equals sign, and returns the end of the value's last line. */
static const char *read_value(const char *text, GString *value)
{
    while (text += strspn(text, BLANKS), *text == '"' || *text == '\'')
        text = read_quoted(text, value);
    size_t without_blanks = value->len;
    for (; *text && *text != '\n'; text++) {
        bool is_escaped = *text == '\\' && text[1];
        text += is_escaped;
        if (*text != '\n')
            g_string_append_c(value, *text);
        if (is_escaped || !strchr(BLANKS, *text))
            without_blanks = value->len;
    }
    g_string_truncate(value, without_blanks);
    return text;
}

/* As systemd does, it passes over comments and whatever else assigns nothing. It also takes a shell's `export`. */
static void parse(const char *text, GHashTable *values)
{
    while (*(text += strspn(text, BLANKS "\n"))) {
        if (g_str_has_prefix(text, "export "))
            text += strlen("export ");
        size_t length = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_");
        const char *sign = text + length + strspn(text + length, BLANKS);
        if (length == 0 || *sign != '=') {
            text += strcspn(text, "\n");
            continue;
        }
        char *name = g_strndup(text, length);
        GString *value = g_string_new(NULL);
        text = read_value(sign + 1, value);
        g_hash_table_insert(values, name, g_string_free(value, false));
    }
}

static Reading read_file(void)
{
    Reading reading = {.values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    g_autofree char *text = NULL;
    if (g_stat(path, &reading.status) != 0 || !S_ISREG(reading.status.st_mode))
        reading.status = (GStatBuf){0};
    else if (g_file_get_contents(path, &text, NULL, NULL))
        parse(g_str_has_prefix(text, "\xEF\xBB\xBF") ? text + 3 : text, reading.values);
    else
        reading.is_unreadable = true;
    return reading;
}

/* ---- Loading, under the lock ---- */

static bool is_named(const GPtrArray *sections, const char *name)
{
    g_autofree char *reference = g_strconcat("${", name, "}", NULL);
    for (unsigned i = 0; i < sections->len; i++) {
        const GPtrArray *settings = ((const Section *)sections->pdata[i])->settings;
        for (unsigned j = 0; j < settings->len; j++) {
            if (strstr(((const Setting *)settings->pdata[j])->written, reference))
                return true;
        }
    }
    return false;
}

static bool has_changed(GHashTable *values, const char *name)
{
    return g_strcmp0(g_hash_table_lookup(values, name), g_hash_table_lookup(first.values, name)) != 0;
}

/* Libraries read these from the process's environment, which cannot be changed while threads run. */
static bool check_library_variables(GHashTable *names, GHashTable *values, const GPtrArray *sections, GError **error)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, names);
    for (void *name; g_hash_table_iter_next(&each, &name, NULL);) {
        if (has_changed(values, name) && !is_named(sections, name) &&
            g_regex_match_simple("^(PG[A-Z]|SSL_CERT_|KRB5|(?i)(https?|all|no)_proxy$)", name, 0, 0))
            return fail(error, ERROR_USAGE,
                        "%s has changed in %s, and a library reads it only from a new process; restart the relay",
                        (const char *)name, path);
    }
    return true;
}

static bool is_same_file(const GStatBuf *status, const GStatBuf *other)
{
    return status->st_ino == other->st_ino && status->st_size == other->st_size &&
           status->st_mtim.tv_sec == other->st_mtim.tv_sec && status->st_mtim.tv_nsec == other->st_mtim.tv_nsec;
}

static bool load_again(const GPtrArray *sections, GError **error)
{
    Reading reading = read_file();
    g_autoptr(GHashTable) values = reading.values;
    if (reading.is_unreadable)
        return is_same_file(&reading.status, &first.status) ||
               fail(error, ERROR_USAGE,
                    "%s has changed, and this user may not read it; give it the owner, group and mode of the ini file, "
                    "or restart the relay",
                    path);
    /* What the file held when it could not be read is known only through the process's environment. */
    GHashTableIter each;
    g_hash_table_iter_init(&each, values);
    for (void *name, *value; first.is_unreadable && g_hash_table_iter_next(&each, &name, &value);) {
        if (g_strcmp0(g_getenv(name), value) == 0)
            g_hash_table_insert(first.values, g_strdup(name), g_strdup(value));
    }
    if (!check_library_variables(values, values, sections, error) ||
        !check_library_variables(first.values, values, sections, error))
        return false;
    g_hash_table_unref(latest_values);
    latest_values = g_steal_pointer(&values);
    return true;
}

static void load_first(const char *ini_path)
{
    g_autofree char *directory = g_path_get_dirname(ini_path);
    path = g_build_filename(directory, "environment", NULL);
    first = read_file();
    latest_values = g_hash_table_ref(first.values);
    GHashTableIter each;
    g_hash_table_iter_init(&each, first.values);
    for (void *name, *value; g_hash_table_iter_next(&each, &name, &value);)
        g_setenv(name, value, false);
}

bool environment_load(const char *ini_path, const GPtrArray *sections, GError **error)
{
    bool loaded = true;
    pthread_mutex_lock(&lock);
    if (path)
        loaded = load_again(sections, error);
    else
        load_first(ini_path);
    pthread_mutex_unlock(&lock);
    return loaded;
}

/* ---- Looking up ---- */

static const char *look_up(const char *name)
{
    const char *own = g_getenv(name);
    if (!path || !has_changed(latest_values, name))
        return own;
    /* A line that was removed takes its value along, unless the process had another. */
    const char *value = g_hash_table_lookup(latest_values, name);
    return value || g_strcmp0(own, g_hash_table_lookup(first.values, name)) == 0 ? value : own;
}

char *environment_get(const char *name, GError **error)
{
    pthread_mutex_lock(&lock);
    char *value = g_strdup(look_up(name));
    if (!value && first.is_unreadable)
        fail(error, ERROR_USAGE,
             "the environment variable %s is not set, and this user may not read %s; give that the owner, group and "
             "mode of the ini file",
             name, path);
    else if (!value)
        fail(error, ERROR_USAGE, "the environment variable %s is not set; set it%s%s, or use ${file:PATH}", name,
             path ? " in " : "", path ? path : "");
    pthread_mutex_unlock(&lock);
    return value;
}
