#include "host/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/stat.h>

static char *list_installed(const char *directory)
{
    GString *names = g_string_new(NULL);
    g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
    for (const char *file; entries && (file = g_dir_read_name(entries));) {
        if (g_str_has_suffix(file, ".so"))
            g_string_append_printf(names, "%s%.*s", names->len ? ", " : "", (int)strlen(file) - 3, file);
    }
    return g_string_free(names->len ? names : g_string_append(names, "none"), false);
}

static bool check_file(const char *path, const char *bare_name, const char *directory, GError **error)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        const char *cause = g_strerror(errno);
        if (!bare_name)
            return fail(error, ERROR_USAGE, "cannot load the plugin %s: %s", path, cause);
        g_autofree char *installed = list_installed(directory);
        return fail(
            error, ERROR_USAGE,
            "cannot load the plugin %s: %s; install the package outboxd-%s, or set plugin_dir (found there: %s)", path,
            cause, bare_name, installed);
    }
    if (status.st_mode & S_IWOTH)
        return fail(error, ERROR_USAGE,
                    "the plugin %s is world-writable, so anyone could run code as the relay; "
                    "run `chmod o-w` on it",
                    path);
    return true;
}

static bool check_descriptor(const Plugin *exported, const char *path, Plugin *plugin, GError **error)
{
    if (!exported)
        return fail(error, ERROR_USAGE, "%s has no symbol outboxd_plugin; define it as <outboxd/plugin.h> shows", path);
    if (exported->abi_major != OUTBOXD_ABI_MAJOR || exported->abi_minor > OUTBOXD_ABI_MINOR)
        return fail(error, ERROR_USAGE,
                    "%s was built for plugin ABI version %u.%u, and this outboxd has %d.%d; rebuild it against this "
                    "outboxd's <outboxd/plugin.h>",
                    path, exported->abi_major, exported->abi_minor, OUTBOXD_ABI_MAJOR, OUTBOXD_ABI_MINOR);
    *plugin = (Plugin){0};
    memcpy(plugin, exported, MIN(exported->size, sizeof *plugin));
    const outboxd_receiver *receiver = plugin->receiver;
    bool sends = plugin->open && plugin->send && plugin->close;
    bool receives = receiver && receiver->open && receiver->receive && receiver->close;
    if (!plugin->name || ((plugin->send || !receiver) && !sends) || (receiver && !receives))
        return fail(error, ERROR_USAGE,
                    "the descriptor of %s is incomplete; it needs OUTBOXD_PLUGIN_HEAD, name, open, send and close",
                    path);
    return true;
}

bool plugin_load(const char *name, const char *directory, Plugin *plugin, GError **error)
{
    bool is_path = strchr(name, '/') || g_str_has_suffix(name, ".so");
    g_autofree char *path =
        is_path ? g_canonicalize_filename(name, NULL) : g_strdup_printf("%s/%s.so", directory, name);
    g_autofree char *lower_case = g_ascii_strdown(name, -1);
    if (!is_path && !g_file_test(path, G_FILE_TEST_EXISTS)) {
        g_free(path);
        path = g_strdup_printf("%s/%s.so", directory, lower_case);
    }
    if (!check_file(path, is_path ? NULL : lower_case, directory, error))
        return false;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return fail(error, ERROR_USAGE, "cannot load the plugin: %s", dlerror());
    return check_descriptor(dlsym(library, "outboxd_plugin"), path, plugin, error);
}
