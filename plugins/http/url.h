/* URL templates. The host is fixed by the ini file, and an event's values cannot move a request to another path. */
#pragma once

#include <outboxd/plugin.h>

/* What is wrong with a template, as words to follow the option's name; NULL if nothing is. Never quotes it. */
const char *url_template_fault(const char *template);

/* Whether `url`, which is `template` filled in with percent-encoded values, has a path of the template's shape. */
bool url_keeps_path(const char *template, const char *url);

/* A valid template's scheme and authority, to g_free(). */
char *url_origin(const char *template);

/* Whether libcurl can parse it, guessing the scheme if there is none. */
bool url_is_valid(const char *url);
