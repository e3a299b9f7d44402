/* What commands share. Each command has a file of its own, and a line in main.c. */
#pragma once

#include "store/desk.h"

typedef struct Command Command;

typedef struct {
    const Command *command;
    char *config_path;
    char **words;        /* The command's name, then what followed it. */
    char **arguments;    /* After cli_parse: the words that are no options. */
    int exit_status;     /* For a command that ran well and has bad news. */
    Micros lock_timeout; /* For cli_open. */
    Config *config;
    Db *db;
    Desk desk;
} Cli;

struct Command {
    const char *name;     /* One word, or two. */
    const char *synopsis; /* Of its arguments; NULL if it takes none. */
    const char *summary;
    bool (*run)(Cli *cli, GError **error);
};

/* `options` may be NULL. Handles --help and -c. */
bool cli_parse(Cli *cli, const GOptionEntry *options, GError **error);
/* Sets `config` and `db`. The connection itself is made when it is first used. `url` may be NULL. */
bool cli_open(Cli *cli, const char *url, GError **error);
/* cli_open, then sets `desk`. */
bool cli_open_desk(Cli *cli, GError **error);
/* Asks on a terminal, and elsewhere fails unless `yes`. */
bool cli_confirm(const char *question, bool yes, GError **error);
void cli_clear(Cli *cli);
