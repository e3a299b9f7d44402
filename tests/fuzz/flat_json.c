/* The reader of event headers: safe on any bytes, and it takes every object that jansson takes, with equal strings. */
#include "base/flat_json.h"

#include <jansson.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) pairs = g_string_new(NULL);
    g_autoptr(GString) types = g_string_new(NULL);
    int count = flat_json_pairs((const char *)data, size, pairs, types);
    g_assert_true(count < 0 || types->len == (size_t)count);
    json_t *expected =
        memchr(data, 0, size) ? NULL : json_loadb((const char *)data, size, JSON_REJECT_DUPLICATES, NULL);
    if (json_is_object(expected)) {
        const char *name, *text = pairs->str;
        json_t *value;
        json_object_foreach (expected, name, value) {
            if (json_is_null(value))
                continue;
            g_assert_cmpint(count--, >, 0);
            g_assert_cmpstr(text, ==, name);
            text += strlen(text) + 1;
            if (json_is_string(value))
                g_assert_cmpstr(text, ==, json_string_value(value));
            text += strlen(text) + 1;
        }
        g_assert_cmpint(count, ==, 0);
    }
    json_decref(expected);
    return 0;
}
