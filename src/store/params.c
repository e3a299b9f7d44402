#include "store/params.h"

#include <endian.h>

enum {
    ARRAY_HEADER_WORDS = 5
};

void params_clear(Params *params)
{
    for (int i = 0; i < params->count; i++)
        g_free(params->owned[i]);
}

void params_add_text(Params *params, const char *text)
{
    g_assert(params->count < MOST_PARAMS);
    params->values[params->count++] = text;
}

void params_add_bytes(Params *params, const void *bytes, size_t size)
{
    params_add_text(params, bytes);
    params->sizes[params->count - 1] = (int)size;
    params->formats[params->count - 1] = 1;
}

void params_add_int(Params *params, int64_t number)
{
    char *text = g_strdup_printf("%" G_GINT64_FORMAT, number);
    params_add_text(params, text);
    params->owned[params->count - 1] = text;
}

void params_add_bool(Params *params, bool truth)
{
    params_add_text(params, truth ? "t" : "f");
}

ArrayParam array_param_new(ArrayType type)
{
    return (ArrayParam){g_string_set_size(g_string_new(NULL), ARRAY_HEADER_WORDS * sizeof(uint32_t)), 0, type};
}

void array_param_add(ArrayParam *array, const void *element, size_t size)
{
    uint32_t length = htobe32(element ? size : UINT32_MAX);
    size_t at = array->bytes->len;
    g_string_set_size(array->bytes, at + sizeof length + (element ? size : 0));
    memcpy(array->bytes->str + at, &length, sizeof length);
    if (element)
        memcpy(array->bytes->str + at + sizeof length, element, size);
    array->count++;
}

void array_param_add_bigint(ArrayParam *array, int64_t number)
{
    array_param_add(array, &(uint64_t){htobe64(number)}, sizeof number);
}

void params_add_array(Params *params, ArrayParam *array)
{
    /* Dimensions, flags, element type, length, lower bound. */
    uint32_t header[ARRAY_HEADER_WORDS] = {htobe32(1), 0, htobe32(array->type), htobe32(array->count), htobe32(1)};
    memcpy(array->bytes->str, header, sizeof header);
    params_add_bytes(params, array->bytes->str, array->bytes->len);
    params->owned[params->count - 1] = g_string_free(g_steal_pointer(&array->bytes), false);
}
