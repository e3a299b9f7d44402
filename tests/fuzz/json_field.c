/* The receiver's JSON reader: safe on any bytes, and of the same opinion as jansson on valid JSON. */
#include "../../plugins/http/receiver/fields.h"

#include <jansson.h>

static void compare(outboxd_bytes json, const char *const *path, const json_t *expected)
{
    g_autoptr(GString) value = g_string_new(NULL);
    bool found = json_field(json, path, value);
    if (expected == NULL)
        return;
    g_assert_true(json_has(json, path));
    g_assert_true(found == !json_is_null(expected));
    if (json_is_string(expected))
        g_assert_cmpmem(value->str, value->len, json_string_value(expected), json_string_length(expected));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    outboxd_bytes json = {(const char *)data, size};
    /* jansson steps over a NUL byte after a number or a word; no JSON has one. */
    json_t *root = memchr(data, 0, size) == NULL ? json_loadb(json.data, size, JSON_ALLOW_NUL, NULL) : NULL;
    compare(json, (const char *[]){"a", "1", NULL}, json_array_get(json_object_get(root, "a"), 1));
    compare(json, (const char *[]){"0", NULL}, json_array_get(root, 0));
    compare(json, (const char *[]){"1", "a", NULL}, json_object_get(json_array_get(root, 1), "a"));
    if (json_object_size(root) > 0) {
        void *member = json_object_iter(root);
        compare(json, (const char *[]){json_object_iter_key(member), NULL}, json_object_iter_value(member));
    }
    json_decref(root);
    return 0;
}
