/* Patterns, signature lists and their encodings: nothing that lacks the secret is accepted.
 * The input is a pattern, a header value and a body, on lines of their own. */
#include "../unit/verifier_settings.h"

static void try_request(const outboxd_setting *settings, const char *header, const char *body)
{
    const char *blamed = NULL;
    Verifier *checker = verifier_from(settings, &blamed);
    g_assert_true((checker == NULL) == (blamed != NULL));
    if (checker == NULL)
        return;
    const outboxd_header headers[] = {
        {"stripe-signature", header},    {"webhook-signature", header},   {"webhook-id", header},
        {"webhook-timestamp", header},   {"x-hub-signature-256", header}, {"x-iyz-signature-v3", header},
        {"shopify-hmac-sha256", header},
    };
    PatternValues request = {.headers = headers, .header_count = G_N_ELEMENTS(headers), .body = {body, strlen(body)}};
    GString *id;
    GString *key;
    g_assert_cmpint(verifier_check(checker, request, 0, &id, &key), <=, VERIFIER_FORGED);
    verifier_free(checker);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"stripe", "standard-webhooks", "github", "shopify", "iyzico", "paytr", "adyen"};
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) lines = g_strsplit(size > 0 ? text : "", "\n", 3);
    if (g_strv_length(lines) < 3)
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        try_request((outboxd_setting[]){{"verify", names[i]}, {"secret", "abcd"}, {"salt", "s"}, {0}}, lines[1],
                    lines[2]);
    try_request(
        (outboxd_setting[]){
            {"verify", "custom"}, {"secret", "abcd"}, {"signature", lines[0]}, {"message_id", "{body}"}, {0}},
        lines[1], lines[2]);
    return 0;
}
