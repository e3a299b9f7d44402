#include "config/substitute.h"

#include "config/environment.h"

#include <glib/gstdio.h>

enum {
    LARGEST_FILE_BYTES = 1 << 20
};

static bool append_file(GString *out, const char *name, const char *ini_path, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(ini_path);
    g_autofree char *path = g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(directory, name, NULL);
    GStatBuf status;
    if (g_stat(path, &status) == 0 && (S_ISCHR(status.st_mode) || status.st_size > LARGEST_FILE_BYTES))
        return fail(error, ERROR_USAGE, "%s is not a file of at most 1MB", path);
    g_autofree char *content = NULL;
    g_autoptr(GError) cause = NULL;
    size_t size;
    if (!g_file_get_contents(path, &content, &size, &cause))
        return fail(error, ERROR_USAGE, "%s; make it readable for this user", cause->message);
    if (strlen(content) != size)
        return fail(error, ERROR_USAGE, "%s is not plain text; save it as UTF-8", path);
    while (size > 0 && (content[size - 1] == '\n' || content[size - 1] == '\r'))
        content[--size] = '\0';
    g_string_append(out, g_str_has_prefix(content, "\xEF\xBB\xBF") ? content + 3 : content);
    return true;
}

static bool append_variable(GString *out, const char *name, GError **error)
{
    /* Do not echo it: it may be the middle of a password. */
    if (!*name || name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_")])
        return fail(error, ERROR_USAGE, "expected ${NAME} or ${file:PATH}; write $${ for a literal ${");
    g_autofree char *value = environment_get(name, error);
    if (value)
        g_string_append(out, value);
    return value != NULL;
}

char *substitute(const char *text, const char *ini_path, GError **error)
{
    g_autoptr(GString) out = g_string_new(NULL);
    while (*text) {
        if (g_str_has_prefix(text, "$${")) {
            g_string_append(out, "${");
            text += 3;
        } else if (g_str_has_prefix(text, "${")) {
            const char *end = strchr(text, '}');
            g_autofree char *name = g_strndup(text + 2, end ? end - text - 2 : 0);
            if (!(g_str_has_prefix(name, "file:") ? append_file(out, name + 5, ini_path, error)
                                                  : append_variable(out, name, error)))
                return NULL;
            text = end + 1;
        } else {
            g_string_append_c(out, *text++);
        }
    }
    return g_string_free(g_steal_pointer(&out), false);
}
