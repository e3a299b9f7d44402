/* HMAC-SHA256 signatures, for sending and receiving. Every function may be called from any thread. */
#pragma once

#include <glib.h>
#include <outboxd/plugin.h>

enum {
    SIGNATURE_SIZE = 32
};

/* How a key or a signature is written down. */
typedef enum SignatureEncoding {
    SIGNATURE_HEX,
    SIGNATURE_BASE64,
    SIGNATURE_TEXT, /* The bytes of the text themselves. */
} SignatureEncoding;

/* The key that `secret` stands for; NULL if it is empty or malformed. A base64 secret may start with "whsec_". */
GBytes *signature_key_decode(const char *secret, SignatureEncoding encoding);

/* The HMAC of the parts, one after the other. */
void signature_compute(GBytes *key, const outboxd_bytes *parts, size_t count, guint8 digest[SIGNATURE_SIZE]);

/* Whether `claimed` (hex or base64) is `digest`. The time taken does not depend on where they differ. */
bool signature_matches(const guint8 digest[SIGNATURE_SIZE], outboxd_bytes claimed, SignatureEncoding encoding);

/* The value of a Standard Webhooks `webhook-signature` header, to g_free(). Its key is SIGNATURE_BASE64. */
char *signature_sign_webhook(GBytes *key, const char *id, int64_t timestamp_s, outboxd_bytes body);
