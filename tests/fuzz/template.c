/* Templates and escaping: putting each placeholder back gives the template, and escaped text reads back as it was. */
#include "base/template.h"
#include "base/text.h"

#include <jansson.h>
#include <stdint.h>

static PlaceholderResult put_back(GString *out, const char *name, void *unused G_GNUC_UNUSED)
{
    if (strlen(name) % 2)
        return PLACEHOLDER_UNKNOWN;
    g_string_append_printf(out, "{%s}", name);
    return PLACEHOLDER_FILLED;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GString) out = g_string_new(NULL);
    g_assert_true(template_expand(out, text, put_back, NULL));
    g_assert_cmpstr(out->str, ==, text);

    text_append_printable(g_string_truncate(out, 0), text);
    g_assert_true(g_utf8_validate(out->str, -1, NULL) && !strpbrk(out->str, "\r\n\033"));

    if (g_utf8_validate(text, -1, NULL)) {
        text_append_json(g_string_assign(out, "\""), text, strlen(text));
        json_t *parsed = json_loads(g_string_append_c(out, '"')->str, JSON_DECODE_ANY, NULL);
        g_assert_cmpstr(json_string_value(parsed), ==, text);
        json_decref(parsed);
    }
    return 0;
}
