#include "signature.h"

#include <gnutls/crypto.h>
#include <string.h>

static GBytes *decode_hex(const char *text, size_t size)
{
    if (size % 2 != 0)
        return NULL;
    g_autofree guint8 *bytes = g_malloc(size / 2);
    for (size_t i = 0; i < size; i += 2) {
        int high = g_ascii_xdigit_value(text[i]);
        int low = g_ascii_xdigit_value(text[i + 1]);
        if (high < 0 || low < 0)
            return NULL;
        bytes[i / 2] = (guint8)(high * 16 + low);
    }
    return g_bytes_new_take(g_steal_pointer(&bytes), size / 2);
}

/* GLib skips what is not base64 and drops an unpadded tail, so the text is checked and padded here. */
static GBytes *decode_base64(const char *text, size_t size)
{
    for (int padding = 0; padding < 2 && size > 0 && text[size - 1] == '='; padding++)
        size--;
    if (size == 0 || size % 4 == 1)
        return NULL;
    for (size_t i = 0; i < size; i++)
        if (!g_ascii_isalnum(text[i]) && text[i] != '+' && text[i] != '/')
            return NULL;

    GString *padded = g_string_new_len(text, (gssize)size);
    while (padded->len % 4 != 0)
        g_string_append_c(padded, '=');
    gsize decoded_size;
    g_base64_decode_inplace(padded->str, &decoded_size);
    return g_bytes_new_take(g_string_free(padded, FALSE), decoded_size);
}

static GBytes *decode(const char *text, size_t size, SignatureEncoding encoding)
{
    if (size == 0)
        return NULL;
    if (encoding == SIGNATURE_TEXT)
        return g_bytes_new(text, size);
    return encoding == SIGNATURE_HEX ? decode_hex(text, size) : decode_base64(text, size);
}

GBytes *signature_key_decode(const char *secret, SignatureEncoding encoding)
{
    static const char prefix[] = "whsec_";
    if (encoding == SIGNATURE_BASE64 && g_str_has_prefix(secret, prefix))
        secret += strlen(prefix);
    return decode(secret, strlen(secret), encoding);
}

/* Not GLib's, which does not use the processor's SHA instructions. */
void signature_compute(GBytes *key, const outboxd_bytes *parts, size_t count, guint8 digest[SIGNATURE_SIZE])
{
    gnutls_hmac_hd_t hmac;
    int status = gnutls_hmac_init(&hmac, GNUTLS_MAC_SHA256, g_bytes_get_data(key, NULL), g_bytes_get_size(key));
    for (size_t i = 0; i < count && status >= 0; i++)
        status = gnutls_hmac(hmac, parts[i].data, parts[i].size);
    if (status < 0) /* Out of memory, which is fatal in GLib too. */
        g_error("cannot compute an HMAC: %s", gnutls_strerror(status));
    gnutls_hmac_deinit(hmac, digest);
}

bool signature_matches(const guint8 digest[SIGNATURE_SIZE], outboxd_bytes claimed, SignatureEncoding encoding)
{
    g_autoptr(GBytes) decoded = decode(claimed.data, claimed.size, encoding);
    if (decoded == NULL || g_bytes_get_size(decoded) != SIGNATURE_SIZE)
        return false;
    const guint8 *bytes = g_bytes_get_data(decoded, NULL);
    volatile guint8 difference = 0; /* volatile keeps the compiler from leaving the loop early. */
    for (size_t i = 0; i < SIGNATURE_SIZE; i++)
        difference |= bytes[i] ^ digest[i];
    return difference == 0;
}

char *signature_sign_webhook(GBytes *key, const char *id, int64_t timestamp_s, outboxd_bytes body)
{
    g_autofree char *head = g_strdup_printf("%s.%" G_GINT64_FORMAT ".", id, timestamp_s);
    const outboxd_bytes parts[] = {{head, strlen(head)}, body};
    guint8 digest[SIGNATURE_SIZE];
    signature_compute(key, parts, G_N_ELEMENTS(parts), digest);
    g_autofree char *encoded = g_base64_encode(digest, sizeof digest);
    return g_strconcat("v1,", encoded, NULL);
}
