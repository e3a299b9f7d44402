/* One [section] of the ini file, checked against option tables. Read-only, and so safe on any thread, once bound. */
#pragma once

#include "base/error.h"

#include <outboxd/plugin.h>

typedef struct {
    outboxd_setting public; /* `value` is NULL until the setting is bound. */
    char *written;          /* The value before ${...} was replaced. */
    int line;
    const outboxd_option *option;
    const outboxd_option *table; /* The one that `option` is in. */
    int64_t number;
} Setting;

typedef struct {
    char *kind; /* In lower case. */
    char *name; /* NULL for [outboxd] and [database]. */
    char *file;
    int line;
    GPtrArray *settings; /* Of Setting, in file order. */
    GPtrArray *tables;   /* The option tables bound so far. */
} Section;

Section *section_new(const char *kind, const char *name, const char *file, int line);
void section_free(Section *section);
void section_add(Section *section, const char *key, const char *written, int line);

/* Substitutes and checks the settings that `options` knows. `options` must outlive the section. */
bool section_bind(Section *section, const outboxd_option *options, GError **error);
/* After the last bind: fails on a setting that no table knows, or a required one that is missing. */
bool section_check_complete(const Section *section, GError **error);

/* NULL unless the file sets it. */
const Setting *section_find(const Section *section, const char *key);
/* The value, or the default, or NULL. */
const char *section_text(const Section *section, const char *key);
/* See outboxd_option_type; 0 with neither value nor default. */
int64_t section_number(const Section *section, const char *key);

/* Whether two bound sections have the same name, and the same values in the same order. */
bool section_equal(const Section *section, const Section *other);

/* A usage error at the line of `key`, or of the section if that is NULL or not set. Always returns false. */
bool section_fail(const Section *section, const char *key, GError **error, const char *format, ...) G_GNUC_PRINTF(4, 5);
/* Fails unless the number is at least `least`, which a user would write as `least_text`. */
bool section_require(const Section *section, const char *key, int64_t least, const char *least_text, GError **error);
