#include "config/config.h"

#include "base/text.h"
#include "config/environment.h"
#include "config/ini_file.h"
#include "config/options.h"
#include "config/transport.h"

enum {
    LONGEST_NAME = 63
};

static void config_clear(void *data)
{
    Config *config = data;
    g_free(config->path);
    g_ptr_array_unref(config->transports);
    g_ptr_array_unref(config->outboxes);
    g_ptr_array_unref(config->inboxes);
    g_ptr_array_unref(config->sections);
}

Config *config_ref(Config *config)
{
    return g_atomic_rc_box_acquire(config);
}

void config_unref(Config *config)
{
    g_atomic_rc_box_release_full(config, config_clear);
}

GPtrArray *config_sections_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)section_free);
}

static bool check_heading(const Config *config, const Section *section, GError **error)
{
    static const char *const kinds[] = {"outboxd", "database", "transport", "outbox", "inbox", NULL};
    if (!g_strv_contains(kinds, section->kind)) {
        g_autoptr(GPtrArray) known = g_ptr_array_new();
        for (const char *const *kind = kinds; *kind; kind++)
            g_ptr_array_add(known, (char *)*kind);
        return section_fail(section, NULL, error, "unknown section; the nearest known is [%s]",
                            text_nearest(section->kind, known));
    }
    bool named = g_strv_contains(kinds + 2, section->kind);
    if (named != (section->name != NULL))
        return section_fail(section, NULL, error, "write [%s%s]", section->kind, named ? " NAME" : "");
    if (named && strlen(section->name) > LONGEST_NAME)
        return section_fail(section, NULL, error, "a name has at most %d bytes", LONGEST_NAME);
    for (Section **earlier = (Section **)config->sections->pdata; *earlier != section; earlier++) {
        if (g_str_equal((*earlier)->kind, section->kind) && g_strcmp0((*earlier)->name, section->name) == 0)
            return section_fail(section, NULL, error, "already opened at %s:%d; merge the two%s", (*earlier)->file,
                                (*earlier)->line, named ? ", or rename one" : "");
    }
    return true;
}

static bool bind_all(Section *section, const outboxd_option *options, GError **error)
{
    return section_bind(section, options, error) && section_check_complete(section, error);
}

static bool bind_inbox(Section *section, GError **error)
{
    if (!section_bind(section, inbox_options, error))
        return false;
    if (section_number(section, "remember_ids") < section_number(section, "keep_processed"))
        return section_fail(section, "remember_ids", error, "must be at least keep_processed, which is %s",
                            section_text(section, "keep_processed"));
    return section_require(section, "max_attempts", 1, "1", error) &&
           section_require(section, "timeout", 1, "1ms", error) &&
           section_require(section, "connect_timeout", 1, "1ms", error);
}

static bool add_section(Config *config, Section *section, GError **error)
{
    if (g_str_equal(section->kind, "outboxd")) {
        config->daemon = section;
        return bind_all(section, daemon_options, error);
    }
    if (g_str_equal(section->kind, "database")) {
        config->database = section;
        return bind_all(section, database_options, error);
    }
    if (g_str_equal(section->kind, "outbox")) {
        g_ptr_array_add(config->outboxes, section);
        return bind_all(section, outbox_options, error);
    }
    if (g_str_equal(section->kind, "inbox")) {
        g_ptr_array_add(config->inboxes, section);
        return bind_inbox(section, error);
    }
    TransportConfig *transport = transport_config_new(section, error);
    if (transport)
        g_ptr_array_add(config->transports, transport);
    return transport != NULL;
}

static void add_default_section(Config *config, const char *kind)
{
    Section *section = section_new(kind, NULL, config->path, 1);
    g_ptr_array_add(config->sections, section);
    add_section(config, section, NULL);
}

Config *config_from_sections(const char *path, GPtrArray *sections, GError **error)
{
    g_autoptr(Config) config = g_atomic_rc_box_new(Config);
    *config = (Config){.path = g_strdup(path),
                       .transports = g_ptr_array_new_with_free_func((GDestroyNotify)transport_config_free),
                       .outboxes = g_ptr_array_new(),
                       .inboxes = g_ptr_array_new(),
                       .sections = sections};
    for (unsigned i = 0; i < sections->len; i++) {
        if (!check_heading(config, sections->pdata[i], error) || !add_section(config, sections->pdata[i], error))
            return NULL;
    }
    if (!config->daemon)
        add_default_section(config, "outboxd");
    if (!config->database)
        add_default_section(config, "database");
    bool valid = section_require(config->daemon, "lease", 500, "500ms", error) &&
                 section_require(config->daemon, "memory_limit", 64 << 10, "64KB", error) &&
                 section_require(config->database, "poll_interval", 1, "1ms", error) &&
                 section_require(config->database, "timeout", 500, "500ms", error) &&
                 transport_config_check_routing(config->transports, error);
    return valid ? g_steal_pointer(&config) : NULL;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static bool read_conf_d(const char *path, GPtrArray *sections, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *directory = g_build_filename(parent, "conf.d", NULL);
    if (!g_file_test(directory, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GError) cause = NULL;
    g_autoptr(GDir) entries = g_dir_open(directory, 0, &cause);
    if (!entries)
        return fail(error, ERROR_USAGE, "%s; run as a user who may read it", cause->message);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; (name = g_dir_read_name(entries));) {
        const char *suffix = strrchr(name, '.');
        if (*name != '.' && suffix && g_ascii_strcasecmp(suffix, ".ini") == 0)
            g_ptr_array_add(files, g_build_filename(directory, name, NULL));
    }
    g_ptr_array_sort(files, compare_names);
    for (unsigned i = 0; i < files->len; i++) {
        if (!ini_file_read(files->pdata[i], sections, error))
            return false;
    }
    return true;
}

Config *config_load(const char *path, GError **error)
{
    g_autoptr(GPtrArray) sections = config_sections_new();
    if (!ini_file_read(path, sections, error) || !read_conf_d(path, sections, error) ||
        !environment_load(path, sections, error))
        return NULL;
    return config_from_sections(path, g_steal_pointer(&sections), error);
}

const TransportConfig *config_transport(const Config *config, const char *name)
{
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        if (g_str_equal(transport->section->name, name))
            return transport;
    }
    return NULL;
}
