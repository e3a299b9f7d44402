/* The ini reader with everything behind it: any bytes give a configuration, or a usage error. */
#include "config/config.h"
#include "config/ini_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* It would read whatever file the input names. */
    if (memmem(data, size, "file:", strlen("file:")))
        return 0;
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) sections = config_sections_new();
    g_autoptr(Config) config = ini_file_parse("fuzz.ini", (const char *)data, size, sections, &error)
                                   ? config_from_sections("fuzz.ini", g_steal_pointer(&sections), &error)
                                   : NULL;
    g_assert_true(config ? !error : error_is(error, ERROR_USAGE) && g_str_has_prefix(error->message, "fuzz.ini:"));
    return 0;
}
