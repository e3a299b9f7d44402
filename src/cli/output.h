/* Printing for people and for scripts. Whatever came from an event or a server is made printable here. */
#pragma once

#include "base/json.h"

typedef enum {
    COLOUR_RED = 31,
    COLOUR_GREEN = 32,
    COLOUR_YELLOW = 33
} Colour;

void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The same after a label, which is coloured only on a terminal. */
void print_labelled(Colour colour, const char *label, const char *format, ...) G_GNUC_PRINTF(3, 4);
void print_json(const json_t *value);
/* On a terminal only, and over the last one. Once `done` reaches `total`, the line is cleared. */
void print_progress(int64_t done, int64_t total);

/* "s" or "", as the count needs. */
const char *plural(int64_t count);
/* A member as people read it: "-" if null, and a duration if its name ends in _seconds. */
char *member_for_people(const json_t *object, const char *name);

typedef struct {
    const char *title, *member;
} Column;

enum {
    MOST_COLUMNS = 12
};

/* Rows as they come: a table whose widths are those of its first rows, or a JSON array. */
typedef struct {
    const Column *columns; /* Ends with {0}. */
    gboolean as_json;
    int64_t rows;
    long widths[MOST_COLUMNS];
} Listing;

/* A RowSink. */
void listing_add(void *listing, json_t *rows);
/* `if_empty` may be NULL. */
void listing_finish(const Listing *listing, const char *if_empty);

#define JSON_OPTION(flag)                                                                                              \
    {                                                                                                                  \
        "json", 0, 0, G_OPTION_ARG_NONE, (flag), "Print JSON", NULL                                                    \
    }
