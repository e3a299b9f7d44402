#include "token.h"

#include "header.h"

#include <jansson.h>
#include <string.h>

enum {
    TOKEN_LIMIT_BYTES = 16 * 1024,
    LIFETIME_MAX_S = 365 * 24 * 3600,
};

/* The rest of its lifetime is for requests under way. */
static const double USED_LIFETIME = 0.8;

bool token_is_fresh(const HttpToken *token)
{
    return token->value && g_get_monotonic_time() < token->renew_at_us;
}

void token_forget(HttpToken *token)
{
    g_clear_pointer(&token->value, g_free);
}

/* Follows a path such as "data.accessToken" or "$.sessions.0.id". */
static json_t *follow_path(json_t *value, const char *path)
{
    g_auto(GStrv) steps = g_strsplit(g_str_has_prefix(path, "$.") ? path + 2 : path, ".", 0);
    for (char **step = steps; *step; step++) {
        guint64 index;
        if (json_is_array(value) && g_ascii_string_to_unsigned(*step, 10, 0, G_MAXINT, &index, NULL))
            value = json_array_get(value, index);
        else
            value = json_object_get(value, *step);
    }
    return value;
}

static char *first_group(const GRegex *pattern, HttpBody body)
{
    g_autoptr(GMatchInfo) match = NULL;
    /* A token that reaches the cut may go on past it. */
    GRegexMatchFlags flags = body.extent == BODY_WHOLE ? 0 : G_REGEX_MATCH_PARTIAL_HARD;
    if (!g_regex_match_full(pattern, body.bytes.data, (gssize)body.bytes.size, 0, flags, &match, NULL))
        return NULL;
    return g_match_info_fetch(match, 1);
}

static double lifetime_s(const outboxd_host *host, json_t *document)
{
    json_t *stated = follow_path(document, host->option(host, "login_expires_in"));
    double seconds = json_is_string(stated) ? g_ascii_strtod(json_string_value(stated), NULL) : json_real_value(stated);
    if (!(seconds > 0))
        seconds = (double)host->number(host, "login_lifetime") / 1000;
    return MIN(seconds, LIFETIME_MAX_S);
}

TokenFault token_read(HttpToken *token, const HttpSettings *settings, const HttpAnswer *answer)
{
    const outboxd_host *host = settings->host;
    /* As reals, numbers of any size parse. */
    json_t *document = json_loadb(answer->body.bytes.data, answer->body.bytes.size, JSON_DECODE_INT_AS_REAL, NULL);
    g_autofree char *value =
        settings->token_pattern ? first_group(settings->token_pattern, answer->body)
                                : g_strdup(json_string_value(follow_path(document, host->option(host, "login_token"))));
    int64_t used_us = (int64_t)(lifetime_s(host, document) * USED_LIFETIME * G_USEC_PER_SEC);
    json_decref(document);

    if (!value || !*value)
        return TOKEN_MISSING;
    /* Such a token would make every event unsendable, and so a dead letter. */
    size_t size = strlen(value);
    if (size > TOKEN_LIMIT_BYTES || !header_value_is_valid(value, size) || !g_utf8_validate(value, -1, NULL))
        return TOKEN_UNUSABLE;

    token_forget(token);
    token->value = g_steal_pointer(&value);
    token->renew_at_us = g_get_monotonic_time() - answer->elapsed_ms * 1000 + used_us;
    token->serial++;
    return TOKEN_OK;
}
