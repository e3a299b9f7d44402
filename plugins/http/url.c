#include "url.h"

#include <curl/curl.h>
#include <glib.h>
#include <string.h>

static const char *skip_origin(const char *url)
{
    const char *authority = strstr(url, "://") + strlen("://");
    return authority + strcspn(authority, "/?#");
}

char *url_origin(const char *template)
{
    return g_strndup(template, skip_origin(template) - template);
}

bool url_is_valid(const char *url)
{
    CURLU *parsed = curl_url();
    bool valid = curl_url_set(parsed, CURLUPART_URL, url, CURLU_GUESS_SCHEME | CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK;
    curl_url_cleanup(parsed);
    return valid;
}

/* Looks at the decoded text, because servers such as nginx decode "..%2F" before they resolve the path. */
static bool has_dot_segment(const char *segment, size_t size)
{
    if (!memchr(segment, '.', size))
        return false;
    g_autofree char *decoded = g_uri_unescape_segment(segment, segment + size, NULL);
    if (!decoded)
        return true;
    for (const char *piece = decoded;; piece++) {
        size_t length = strcspn(piece, "/\\");
        if (length >= 1 && length <= 2 && strspn(piece, ".") == length)
            return true;
        piece += length;
        if (!*piece)
            return false;
    }
}

bool url_keeps_path(const char *template, const char *url)
{
    const char *written = skip_origin(template);
    const char *filled = skip_origin(url);
    while (*written == '/' && *filled == '/') {
        size_t written_size = strcspn(++written, "/?#");
        size_t filled_size = strcspn(++filled, "/?#");
        if ((written_size && !filled_size) || has_dot_segment(filled, filled_size))
            return false;
        written += written_size;
        filled += filled_size;
    }
    return true;
}

const char *url_template_fault(const char *template)
{
    if (!g_str_has_prefix(template, "http://") && !g_str_has_prefix(template, "https://"))
        return "must start with http:// or https://";
    g_autofree char *origin = url_origin(template);
    if (strchr(origin, '{'))
        return "cannot have a placeholder before its path, because an event must not choose the host; "
               "use one transport for each host";
    if (g_str_has_suffix(origin, "/") || !url_is_valid(template))
        return "is not a valid URL; check the host and port, and percent-encode spaces and the password";
    if (!url_keeps_path(template, template))
        return "cannot have \".\" or \"..\" in its path";
    return NULL;
}
