#include "header.h"

#include <glib.h>
#include <string.h>

/* A name that ends in "-" stands for all that start with it. */
static const char *const FRAMING[] = {
    "connection",        "content-length", "expect", "http2-settings", "keep-alive", "proxy-", "te", "trailer",
    "transfer-encoding", "upgrade",        NULL,
};

static const char *const RESERVED[] = {
    "host", "idempotency-key", "webhook-id", "webhook-signature", "webhook-timestamp", NULL,
};

static bool is_listed(const char *const *list, const char *name)
{
    for (; *list; list++) {
        size_t size = strlen(*list);
        if (g_ascii_strncasecmp(name, *list, size) == 0 && (!name[size] || (*list)[size - 1] == '-'))
            return true;
    }
    return false;
}

bool header_is_framing(const char *name)
{
    return is_listed(FRAMING, name);
}

bool header_is_reserved(const char *name)
{
    return is_listed(RESERVED, name);
}

bool header_name_is_valid(const char *name)
{
    for (const char *at = name; *at; at++) {
        if (!g_ascii_isalnum(*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return false;
    }
    return *name != '\0';
}

bool header_value_is_valid(const char *value, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (g_ascii_iscntrl(value[i]) && value[i] != '\t')
            return false;
    }
    return true;
}
