/* The options by which commands choose events. */
#pragma once

#include "cli/cli.h"

typedef enum {
    BY_KEY = 1 << 0,
    BY_TOPIC = 1 << 1,
    BY_TRANSPORT = 1 << 2,
    BY_OUTBOX = 1 << 3,
    BY_CLASS = 1 << 4,
    BY_AGE = 1 << 5,  /* --older-than */
    BY_TIME = 1 << 6, /* --since, --until */
    BY_INBOX = 1 << 7,
    BY_ROUTE = BY_KEY | BY_TOPIC | BY_TRANSPORT | BY_OUTBOX
} Filters;

/* cli_parse with these filters beside `options`, then cli_open_desk. Arguments are ids. */
bool filters_parse(Cli *cli, Filters filters, const GOptionEntry *options, Selection *selection, GError **error);
/* Whether the command line had an id or a filter. */
bool filters_were_given(const Selection *selection);
bool filters_require_one_id(const Cli *cli, GError **error);
/* Fails unless the file has such a [transport]. */
bool filters_check_transport(const Config *config, const char *name, GError **error);

#define YES_OPTION(flag)                                                                                               \
    {                                                                                                                  \
        "yes", 'y', 0, G_OPTION_ARG_NONE, (flag), "Do not ask", NULL                                                   \
    }
#define DRY_RUN_OPTION(flag)                                                                                           \
    {                                                                                                                  \
        "dry-run", 'n', 0, G_OPTION_ARG_NONE, (flag), "Only say what would be done", NULL                              \
    }
/* For commands that destroy nothing, where a script may say it out of habit. */
#define NEEDLESS_YES_OPTION(flag)                                                                                      \
    {                                                                                                                  \
        "yes", 'y', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, (flag), NULL, NULL                                        \
    }
