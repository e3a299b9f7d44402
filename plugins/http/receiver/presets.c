#include "presets.h"

#define STANDARD_WEBHOOKS(vendor)                                                                                      \
    {                                                                                                                  \
        .name = "standard-webhooks", .signature = "{header." vendor "-signature}", .signature_prefix = "v1,",          \
        .signed_text = "{header." vendor "-id}.{timestamp}.{body}", .timestamp = "{header." vendor "-timestamp}",      \
        .message_id = "{header." vendor "-id}", .signature_encoding = SIGNATURE_BASE64,                                \
        .secret_encoding = SIGNATURE_BASE64,                                                                           \
    }

/* iyzico's own reference code is not signed, and nothing separates the fields that are. So the id is the signed text:
 * a replay cannot become a new message by moving characters from one field to the next. */
#define IYZICO(fields)                                                                                                 \
    {                                                                                                                  \
        .name = "iyzico", .signature = "{header.X-IYZ-SIGNATURE-V3}", .signed_text = "{secret}" fields,                \
        .message_id = (fields), .signature_encoding = SIGNATURE_HEX, .secret_encoding = SIGNATURE_TEXT,                \
    }

/* Shopify's newer Events leave the X- off their headers. */
#define SHOPIFY_HEADER(name) "{header.X-Shopify-" name "|Shopify-" name "}"
#define SHOPIFY(id)                                                                                                    \
    {                                                                                                                  \
        .name = "shopify", .signature = SHOPIFY_HEADER("Hmac-SHA256"), .signed_text = "{body}", .message_id = (id),    \
        .signature_encoding = SIGNATURE_BASE64, .secret_encoding = SIGNATURE_TEXT, .max_body_bytes = LARGE_BODY_BYTES, \
    }

#define ADYEN(field) "{json.notificationItems.0.NotificationRequestItem." field "}"
#define ADYEN_SHORT_ID ADYEN("eventCode") ":" ADYEN("pspReference") ":" ADYEN("success?")
#define ADYEN_REFERENCES ADYEN("originalReference?") ":" ADYEN("merchantAccountCode?") ":" ADYEN("merchantReference?")
#define ADYEN_DETAILS ADYEN_REFERENCES ":" ADYEN("amount.value?") ":" ADYEN("amount.currency?")

enum {
    LARGE_BODY_BYTES = 25 * 1024 * 1024 /* The most that GitHub sends. */
};

const Preset presets[] = {
    {
        .name = "stripe",
        .signature = "{header.Stripe-Signature}",
        .signature_prefix = "v1=",
        .signed_text = "{timestamp}.{body}",
        .timestamp = "{header.Stripe-Signature}",
        .timestamp_prefix = "t=",
        .message_id = "{json.id}",
        .signature_encoding = SIGNATURE_HEX,
        .secret_encoding = SIGNATURE_TEXT,
    },
    STANDARD_WEBHOOKS("webhook"),
    STANDARD_WEBHOOKS("svix"),
    {
        .name = "github",
        .signature = "{header.X-Hub-Signature-256}",
        .signature_prefix = "sha256=",
        .signed_text = "{body}",
        .message_id = "{header.X-GitHub-Delivery}",
        .signature_encoding = SIGNATURE_HEX,
        .secret_encoding = SIGNATURE_TEXT,
        .max_body_bytes = LARGE_BODY_BYTES,
    },
    SHOPIFY(SHOPIFY_HEADER("Webhook-Id")),
    /* All the deliveries that one action in a shop causes share their event id. */
    SHOPIFY(
        SHOPIFY_HEADER("Event-Id") ":{header.X-Shopify-Topic|Shopify-Topic?}:{header.Shopify-Handle?}:{body_sha256}"),
    IYZICO("{json.iyziEventType}{json.paymentId}{json.paymentConversationId?}{json.status}"),
    IYZICO("{json.iyziEventType}{json.iyziPaymentId?}{json.token}{json.paymentConversationId?}{json.status}"),
    {
        .name = "paytr",
        .signature = "{form.hash}",
        .signed_text = "{form.merchant_oid}{salt}{form.status}{form.total_amount?}",
        /* A failure must not hide the order's payment. As in the signed text, nothing separates the last two. */
        .message_id = "{form.merchant_oid}:{form.status}{form.total_amount?}",
        .short_id = "{form.merchant_oid}",
        .keeps_short_id = ":success",
        .signature_encoding = SIGNATURE_BASE64,
        .secret_encoding = SIGNATURE_TEXT,
    },
    {
        .name = "adyen",
        .signature = ADYEN("additionalData.hmacSignature"),
        .signed_text = ADYEN("pspReference?") ":" ADYEN_DETAILS ":" ADYEN("eventCode?") ":" ADYEN("success?"),
        /* pspReference is not unique: a report's is its file name, and disputes share their payment's. So the id holds
         * all that is signed. */
        .message_id = ADYEN_SHORT_ID ":" ADYEN_DETAILS,
        .short_id = ADYEN_SHORT_ID,
        .event_date = ADYEN("eventDate"),
        .unsigned_part = "notificationItems.1",
        .signature_encoding = SIGNATURE_BASE64,
        .secret_encoding = SIGNATURE_HEX,
        .reply = "[accepted]",
    },
    {.name = "none", .message_id = "{header.Idempotency-Key}"},
    {.name = "none", .message_id = "{header.webhook-id}"},
    {0},
};
