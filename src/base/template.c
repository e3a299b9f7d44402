#include "base/template.h"

enum {
    LONGEST_NAME = 255
};

bool template_expand(GString *out, const char *text, PlaceholderFill fill, void *data)
{
    for (const char *open; (open = strchr(text, '{'));) {
        g_string_append_len(out, text, open - text);
        text = open + 1;
        size_t size = strcspn(text, "{}");
        PlaceholderResult result = PLACEHOLDER_UNKNOWN;
        if (text[size] == '}' && size > 0 && size <= LONGEST_NAME) {
            char name[LONGEST_NAME + 1];
            memcpy(name, text, size);
            name[size] = '\0';
            result = fill(out, name, data);
        }
        if (result == PLACEHOLDER_FAILED)
            return false;
        if (result == PLACEHOLDER_FILLED)
            text += size + 1;
        else
            g_string_append_c(out, '{');
    }
    g_string_append(out, text);
    return true;
}
