/* Shorthands for jansson. A missing object or member reads as NULL, 0 or false. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

static inline const char *member_text(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static inline double member_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static inline json_int_t member_count(const json_t *object, const char *name)
{
    return (json_int_t)member_number(object, name);
}

static inline bool member_is_true(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}
