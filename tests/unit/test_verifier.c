/* The HTTP receiver's verifier, against the providers' published vectors, and its field readers. */
#include "../../plugins/http/receiver/fields.h"
#include "verifier_settings.h"

#define SETTINGS(...) ((const outboxd_setting[]){__VA_ARGS__, {0}})
#define HEADERS(...) ((const outboxd_header[]){__VA_ARGS__, {0}})

/* From the Standard Webhooks project's Go tests. */
#define WEBHOOK_SECRET "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
#define WEBHOOK_ID "msg_p5jXN8AQM9LWM0D4loKWxJek"
#define WEBHOOK_TIME 1614265330
#define WEBHOOK_BODY "{\"test\": 2432232314}"
#define WEBHOOK_SIGNATURE "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="

/* From GitHub's documentation. */
#define GITHUB_SECRET "It's a Secret to Everybody"
#define GITHUB_BODY "Hello, World!"
#define GITHUB_DIGEST "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"

/* The values and signature are from the tests of Adyen's Python library. */
#define ADYEN_SECRET "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056"
#define ADYEN_ITEM(more)                                                                                               \
    "{\"NotificationRequestItem\": {\"additionalData\": {\"hmacSignature\": "                                          \
    "\"coqCmt\\/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0=\"}, \"amount\": {\"value\": 1130, \"currency\": \"EUR\"},"       \
    "\"pspReference\": \"7914073381342284\", \"eventCode\": \"AUTHORISATION\", \"merchantAccountCode\": "              \
    "\"TestMerchant\", \"merchantReference\": \"TestPayment-1407325143704\", \"success\": \"true\"" more "}}"
#define ADYEN_BODY(items) "{\"live\": \"false\", \"notificationItems\": [" items "]}"

/* The message's id, or why the request was refused. It lasts until the test ends. */
static const char *judge(const outboxd_setting *settings, const outboxd_header *headers, const char *body, int64_t now)
{
    static const char *const refusals[] = {[VERIFIER_UNSIGNED] = "unsigned",
                                           [VERIFIER_FORGED] = "forged",
                                           [VERIFIER_STALE] = "stale",
                                           [VERIFIER_NO_ID] = "no id"};
    const char *blamed = NULL;
    Verifier *checker = verifier_from(settings, &blamed);
    g_assert_cmpstr(blamed, ==, NULL);
    PatternValues request = {.headers = headers, .body = {body, strlen(body)}};
    while (headers != NULL && headers[request.header_count].name != NULL)
        request.header_count++;
    g_autoptr(GString) id = NULL;
    g_autoptr(GString) key = NULL;
    VerifierResult result = verifier_check(checker, request, now, &id, &key);
    verifier_free(checker);
    char *outcome = g_strdup(result == VERIFIER_ACCEPTED ? id->str : refusals[result]);
    g_test_queue_free(outcome);
    return outcome;
}

static const char *judge_webhook(const char *signature, const char *body, int64_t now)
{
    return judge(SETTINGS({"verify", "standard-webhooks"}, {"secret", "whsec_b2xk"}, {"secret", WEBHOOK_SECRET}),
                 HEADERS({"webhook-id", WEBHOOK_ID}, {"webhook-timestamp", G_STRINGIFY(WEBHOOK_TIME)},
                         {"webhook-signature", signature}),
                 body, now);
}

static void test_standard_webhooks(void)
{
    g_assert_cmpstr(judge_webhook(WEBHOOK_SIGNATURE, WEBHOOK_BODY, WEBHOOK_TIME), ==, WEBHOOK_ID);
    g_assert_cmpstr(judge_webhook("v1a,AAAA v1,AAAA " WEBHOOK_SIGNATURE, WEBHOOK_BODY, WEBHOOK_TIME), ==, WEBHOOK_ID);
    g_assert_cmpstr(judge_webhook(WEBHOOK_SIGNATURE, WEBHOOK_BODY " ", WEBHOOK_TIME), ==, "forged");
    g_assert_cmpstr(judge_webhook("v1,", WEBHOOK_BODY, WEBHOOK_TIME), ==, "forged");
    g_assert_cmpstr(judge_webhook("v1,g0hM9SsE", WEBHOOK_BODY, WEBHOOK_TIME), ==, "forged");
    g_assert_cmpstr(judge_webhook("", WEBHOOK_BODY, WEBHOOK_TIME), ==, "unsigned");

    g_assert_cmpstr(judge_webhook(WEBHOOK_SIGNATURE, WEBHOOK_BODY, WEBHOOK_TIME + 300), ==, WEBHOOK_ID);
    g_assert_cmpstr(judge_webhook(WEBHOOK_SIGNATURE, WEBHOOK_BODY, WEBHOOK_TIME + 301), ==, "stale");
    g_assert_cmpstr(judge_webhook(WEBHOOK_SIGNATURE, WEBHOOK_BODY, WEBHOOK_TIME - 301), ==, "stale");

    g_assert_cmpstr(judge(SETTINGS({"verify", "standard-webhooks"}, {"secret", WEBHOOK_SECRET}),
                          HEADERS({"Svix-Id", WEBHOOK_ID}, {"Svix-Timestamp", G_STRINGIFY(WEBHOOK_TIME)},
                                  {"Svix-Signature", WEBHOOK_SIGNATURE}),
                          WEBHOOK_BODY, WEBHOOK_TIME),
                    ==, WEBHOOK_ID);
}

static void test_signing(void)
{
    g_autoptr(GBytes) key = signature_key_decode(WEBHOOK_SECRET, SIGNATURE_BASE64);
    g_autofree char *signature =
        signature_sign_webhook(key, WEBHOOK_ID, WEBHOOK_TIME, (outboxd_bytes){WEBHOOK_BODY, strlen(WEBHOOK_BODY)});
    g_assert_cmpstr(signature, ==, WEBHOOK_SIGNATURE);

    g_autoptr(GBytes) unpadded = signature_key_decode("whsec_YWJjZA", SIGNATURE_BASE64);
    g_assert_cmpmem(g_bytes_get_data(unpadded, NULL), g_bytes_get_size(unpadded), "abcd", 4);
    g_assert_null(signature_key_decode("whsec_", SIGNATURE_BASE64));
    g_assert_null(signature_key_decode("whsec_not base64", SIGNATURE_BASE64));
    g_assert_null(signature_key_decode("abc", SIGNATURE_HEX));
}

static const char *judge_github(const char *signature, const char *delivery)
{
    return judge(SETTINGS({"verify", "github"}, {"secret", GITHUB_SECRET}),
                 HEADERS({"x-hub-signature-256", signature}, {"x-github-delivery", delivery}), GITHUB_BODY, 0);
}

static void test_github(void)
{
    g_assert_cmpstr(judge_github("sha256=" GITHUB_DIGEST, "d1"), ==, "d1");
    g_assert_cmpstr(judge_github("sha256=" GITHUB_DIGEST, ""), ==, "no id");
    g_assert_cmpstr(judge_github("sha1=" GITHUB_DIGEST, "d1"), ==, "forged");
    for (size_t i = 0; i < strlen(GITHUB_DIGEST); i++) {
        char wrong[] = "sha256=" GITHUB_DIGEST;
        char *digit = &wrong[strlen("sha256=") + i];
        *digit = *digit == '0' ? '1' : '0';
        g_assert_cmpstr(judge_github(wrong, "d1"), ==, "forged");
    }
}

static const char *judge_adyen(const char *body)
{
    return judge(SETTINGS({"verify", "adyen"}, {"secret", ADYEN_SECRET}), NULL, body, 0);
}

static void test_adyen(void)
{
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM(""))), ==,
                    "AUTHORISATION:7914073381342284:true::TestMerchant:TestPayment-1407325143704:1130:EUR");
    /* A worker would read each of these additions, so none may pass under the old signature. */
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM(", \"success\": \"false\""))), ==, "forged");
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM(", \"\\u0061mount\": {\"value\": 1}"))), ==, "forged");
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM("") ", {}")), ==, "forged");
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM("") ", null, {}")), ==, "forged");
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM("") ", \"\", {}")), ==, "forged");
    g_assert_cmpstr(judge_adyen(ADYEN_BODY(ADYEN_ITEM(", \"originalReference\": \"P2\\ud83d\""))), ==, "forged");
}

static void test_custom(void)
{
    const outboxd_setting *settings =
        SETTINGS({"verify", "custom"}, {"secret", GITHUB_SECRET}, {"signature", "{json.mac}"},
                 {"signed_text", "{json.a}, {header.X-Who}!"}, {"message_id", "{json.a}/{json.n}"});
    const outboxd_header *headers = HEADERS({"x-who", "World"});
    g_assert_cmpstr(judge(settings, headers, "{\"a\":\"Hello\",\"n\":1.10,\"mac\":\"" GITHUB_DIGEST "\"}", 0), ==,
                    "Hello/1.10");
    g_assert_cmpstr(judge(settings, headers, "{\"a\":\"Hello\",\"mac\":\"" GITHUB_DIGEST "\"}", 0), ==, "no id");
    g_assert_cmpstr(judge(settings, NULL, "{\"a\":\"Hello\",\"n\":1,\"mac\":\"" GITHUB_DIGEST "\"}", 0), ==, "forged");
}

static void assert_blames(const char *option, const outboxd_setting *settings)
{
    const char *blamed = NULL;
    g_assert_null(verifier_from(settings, &blamed));
    g_assert_cmpstr(blamed, ==, option);
}

#define CUSTOM                                                                                                         \
    {"verify", "custom"}, {"secret", "s"}, {"signature", "{header.X}"},                                                \
    {                                                                                                                  \
        "message_id", "{json.id}"                                                                                      \
    }

static void test_unsafe_settings(void)
{
    assert_blames("verify", SETTINGS({"verify", "stripe"}));
    assert_blames("secret", SETTINGS({"verify", "stripe"}, {"secret", ""}));
    assert_blames("secret", SETTINGS({"verify", "adyen"}, {"secret", "not hex"}));
    assert_blames("secret", SETTINGS({"verify", "none"}, {"secret", "s"}));
    assert_blames("verify", SETTINGS({"verify", "paytr"}, {"secret", "s"}));
    assert_blames("verify", SETTINGS({"verify", "custom"}, {"secret", "s"}));
    assert_blames("signed_text", SETTINGS({"verify", "github"}, {"secret", "s"}, {"signed_text", "{body}"}));
    assert_blames("message_id", SETTINGS({"verify", "none"}, {"message_id", "constant"}));
    assert_blames("message_id", SETTINGS({"verify", "none"}, {"message_id", "{json.id"}));
    assert_blames("key", SETTINGS(CUSTOM, {"key", "{json.id}{secret}"}));
    assert_blames("signed_text", SETTINGS(CUSTOM, {"signed_text", "{secret}"}));
    assert_blames("signed_text", SETTINGS(CUSTOM, {"timestamp", "{header.T}"}));
}

static const char *read_field(const char *body, const char *name)
{
    g_auto(GStrv) path = g_strsplit(name, ".", 0);
    outboxd_bytes bytes = {body, strlen(body)};
    GString *value = g_string_new(NULL);
    bool found = *body == '{' ? json_field(bytes, (const char *const *)path, value) : form_field(bytes, name, value);
    char *text = g_string_free(value, FALSE);
    g_test_queue_free(text);
    return found ? text : NULL;
}

static void test_fields(void)
{
    g_assert_cmpstr(read_field("{\"data\":{\"id\":\"inner}\\\"\"}, \"id\" : \"outer\"}", "id"), ==, "outer");
    g_assert_cmpstr(read_field("{\"n\":123456789012345678901234567890.10}", "n"), ==,
                    "123456789012345678901234567890.10");
    g_assert_cmpstr(read_field("{\"a\":[0,[1],{\"b\":\"\\u00e7\\ud83d\\ude00\\n\"}]}", "a.2.b"), ==, "ç😀\n");
    g_assert_cmpstr(read_field("{\"a\":[0]}", "a.1"), ==, NULL);
    g_assert_cmpstr(read_field("{\"a\":null}", "a"), ==, NULL);
    g_assert_cmpstr(read_field("{\"a\":\"x\\ud83d\"}", "a"), ==, "\"x\\ud83d\"");
    g_assert_cmpstr(read_field("{\"a\":1", "a"), ==, NULL);

    g_assert_cmpstr(read_field("a=1&%61=x+%2B%3d=%&ab=3", "a"), ==, "x +==%");
    g_assert_cmpstr(read_field("a&b=2", "a"), ==, "");
    g_assert_cmpstr(read_field("ab=1", "a"), ==, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/signature/signing", test_signing);
    g_test_add_func("/verifier/standard-webhooks", test_standard_webhooks);
    g_test_add_func("/verifier/github", test_github);
    g_test_add_func("/verifier/adyen", test_adyen);
    g_test_add_func("/verifier/custom", test_custom);
    g_test_add_func("/verifier/unsafe-settings", test_unsafe_settings);
    g_test_add_func("/verifier/fields", test_fields);
    return g_test_run();
}
