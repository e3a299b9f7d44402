#pragma once

#include "config/section.h"

#include <libpq-fe.h>

typedef struct {
    const Section *database; /* Its ${file:...} values are read anew each time, so a rotated password is picked up. */
    const char *url;         /* If set, stands in for the section's url and password. */
    const char *purpose;     /* For application_name. */
    bool replication;
} ConnectRequest;

/* Blocks. The connection is to a writable server and speaks UTF-8. No error quotes the URL or a password. */
PGconn *connect_to_database(const ConnectRequest *request, GError **error);
/* What can be checked without connecting. */
bool connect_check_url(const Section *database, GError **error);

/* libpq's last message, on one line. */
char *connect_last_error(const PGconn *connection);
