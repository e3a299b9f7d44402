/* The receiver's form reader: safe on any bytes, and it gives back whatever was escaped into a last field. */
#include "../../plugins/http/receiver/fields.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) value = g_string_new(NULL);
    form_field((outboxd_bytes){(const char *)data, size}, "a", value);
    g_assert_cmpuint(value->len, <=, size);

    g_autofree char *escaped = g_uri_escape_bytes(data, size, NULL);
    g_autoptr(GString) form = g_string_append(g_string_new_len((const char *)data, (gssize)size), "&a=");
    g_string_append(form, escaped);
    g_assert_true(form_field((outboxd_bytes){form->str, form->len}, "a", g_string_truncate(value, 0)));
    g_assert_cmpmem(value->str, value->len, data, size);
    return 0;
}
