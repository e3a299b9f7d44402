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

#define ADYEN(field) "{json.notificationItems.0.NotificationRequestItem." field "}"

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
    },
    {
        .name = "shopify",
        .signature = "{header.X-Shopify-Hmac-SHA256}",
        .signed_text = "{body}",
        .message_id = "{header.X-Shopify-Webhook-Id}",
        .signature_encoding = SIGNATURE_BASE64,
        .secret_encoding = SIGNATURE_TEXT,
    },
    IYZICO("{json.iyziEventType}{json.paymentId}{json.paymentConversationId?}{json.status}"),
    IYZICO("{json.iyziEventType}{json.iyziPaymentId?}{json.token}{json.paymentConversationId?}{json.status}"),
    {
        .name = "paytr",
        .signature = "{form.hash}",
        .signed_text = "{form.merchant_oid}{salt}{form.status}{form.total_amount?}",
        .message_id = "{form.merchant_oid}",
        .signature_encoding = SIGNATURE_BASE64,
        .secret_encoding = SIGNATURE_TEXT,
    },
    {
        .name = "adyen",
        .signature = ADYEN("additionalData.hmacSignature"),
        /* clang-format off */
        .signed_text = ADYEN("pspReference?") ":" ADYEN("originalReference?") ":" ADYEN("merchantAccountCode?") ":"
                       ADYEN("merchantReference?") ":" ADYEN("amount.value?") ":" ADYEN("amount.currency?") ":"
                       ADYEN("eventCode?") ":" ADYEN("success?"),
        /* clang-format on */
        /* With the outcome in the id, a changed outcome is not dropped as a duplicate. */
        .message_id = ADYEN("eventCode") ":" ADYEN("pspReference") ":" ADYEN("success?"),
        .unsigned_part = "notificationItems.1",
        .signature_encoding = SIGNATURE_BASE64,
        .secret_encoding = SIGNATURE_HEX,
        .reply = "[accepted]",
    },
    {.name = "none", .message_id = "{header.Idempotency-Key}"},
    {.name = "none", .message_id = "{header.webhook-id}"},
    {0},
};
