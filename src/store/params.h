/* A statement's parameters. Users' text reaches SQL only through these, or through sql_quote. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_PARAMS = 16
};

/* Declare it as `g_auto(Params) params = {0}`. */
typedef struct {
    int count;
    const char *values[MOST_PARAMS];
    int sizes[MOST_PARAMS];
    int formats[MOST_PARAMS];
    char *owned[MOST_PARAMS];
} Params;

/* For a statement whose parameters are all text at hand. */
#define TEXT_PARAMS(...) (&(Params){.count = G_N_ELEMENTS(((const char *[]){__VA_ARGS__})), .values = {__VA_ARGS__}})

void params_clear(Params *params);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Params, params_clear)

/* Text and bytes are borrowed; NULL is SQL's. */
void params_add_text(Params *params, const char *text);
void params_add_bytes(Params *params, const void *bytes, size_t size);
void params_add_int(Params *params, int64_t number);
void params_add_bool(Params *params, bool truth);

/* The element types of arrays, by PostgreSQL's type ids. */
typedef enum {
    ARRAY_BYTEA = 17,
    ARRAY_BIGINT = 20,
    ARRAY_TEXT = 25,
    ARRAY_TID = 27,
    ARRAY_XID = 28
} ArrayType;

/* Builds an array in PostgreSQL's binary format. The statement must cast its parameter to that type. */
typedef struct {
    GString *bytes;
    uint32_t count;
    ArrayType type;
} ArrayParam;

ArrayParam array_param_new(ArrayType type);
void array_param_add(ArrayParam *array, const void *element, size_t size); /* NULL is SQL's. */
void array_param_add_bigint(ArrayParam *array, int64_t number);
/* Takes the array. */
void params_add_array(Params *params, ArrayParam *array);
