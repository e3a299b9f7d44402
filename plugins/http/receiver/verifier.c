#include "verifier.h"

#include "fields.h"
#include "presets.h"

#include <string.h>

enum {
    USUAL_BODY_BYTES = 1024 * 1024,
    CLOCKS_DIFFER_S = 24 * 60 * 60,
};

/* A preset's row, with its patterns parsed. */
typedef struct Scheme {
    Pattern *signature;
    Pattern *signed_text;
    Pattern *timestamp;
    Pattern *message_id;
    char **unsigned_part;
    char *signature_prefix;
    char *timestamp_prefix;
    SignatureEncoding signature_encoding;
} Scheme;

struct Verifier {
    GPtrArray *schemes;
    GPtrArray *secrets; /* As written; several while one is being replaced. */
    GPtrArray *keys;    /* The secrets, decoded. */
    char *salt;
    Pattern *key;
    Pattern *short_id; /* With the next two, as in the preset, which has only one row. */
    const char *keeps_short_id;
    Pattern *event_date;
    size_t max_body_bytes;
    int64_t tolerance_s;
    char *reply;
};

/* ---- Settings ---- */

static void scheme_free(void *data)
{
    Scheme *self = data;
    pattern_free(self->signature);
    pattern_free(self->signed_text);
    pattern_free(self->timestamp);
    pattern_free(self->message_id);
    g_strfreev(self->unsigned_part);
    g_free(self->signature_prefix);
    g_free(self->timestamp_prefix);
    g_free(self);
}

static const char *option_or(const outboxd_host *host, const char *name, const char *otherwise)
{
    const char *value = host->option(host, name);
    return value != NULL ? value : otherwise;
}

/* Only the signed text may hold the secrets: the other patterns' results are stored, or compared in the open. */
static bool parse(const outboxd_host *host, const char *option, const char *text, Pattern **out)
{
    if (text == NULL)
        return true;
    *out = pattern_parse(text);
    if (*out == NULL)
        host->fail(host, option,
                   "%s has an unknown placeholder; use {body}, {body_sha256}, {header.NAME}, {json.PATH} or "
                   "{form.NAME}, and in signed_text also {timestamp}, {secret} or {salt}",
                   option);
    else if (!pattern_uses(*out, PATTERN_REQUEST))
        host->fail(host, option, "%s would be the same for every request; use {body}, {header.NAME} or the like",
                   option);
    else if (strcmp(option, "signed_text") != 0 && pattern_uses(*out, ~(unsigned)PATTERN_REQUEST))
        host->fail(host, option, "{timestamp}, {secret} and {salt} may stand only in signed_text");
    else
        return true;
    return false;
}

static bool check_signed_text(const Verifier *self, const outboxd_host *host, const Scheme *added)
{
    if (pattern_uses(added->signed_text, PATTERN_SALT) && (self->salt == NULL || *self->salt == '\0'))
        host->fail(host, "verify", "the signature covers a salt; set salt");
    else if (pattern_uses(added->signed_text, PATTERN_TIMESTAMP) != (added->timestamp != NULL))
        host->fail(host, "signed_text",
                   "a timestamp protects only if it is signed; set both timestamp and {timestamp} in signed_text, or "
                   "neither");
    else
        return true;
    return false;
}

static bool add_scheme(Verifier *self, const outboxd_host *host, const Preset *row)
{
    Scheme *added = g_new0(Scheme, 1);
    g_ptr_array_add(self->schemes, added);
    added->signature_prefix = g_strdup(row->signature_prefix != NULL ? row->signature_prefix : "");
    added->timestamp_prefix = g_strdup(row->timestamp_prefix != NULL ? row->timestamp_prefix : "");
    added->unsigned_part = row->unsigned_part != NULL ? g_strsplit(row->unsigned_part, ".", 0) : NULL;
    added->signature_encoding = row->signature_encoding;
    return parse(host, "signature", row->signature, &added->signature) &&
           parse(host, "signed_text", row->signed_text, &added->signed_text) &&
           parse(host, "timestamp", row->timestamp, &added->timestamp) &&
           parse(host, "message_id", option_or(host, "message_id", row->message_id), &added->message_id) &&
           (added->signed_text == NULL || check_signed_text(self, host, added));
}

static bool add_secrets(Verifier *self, const outboxd_host *host, const Preset *row)
{
    static const char *const forms[] = {
        [SIGNATURE_HEX] = "hexadecimal", [SIGNATURE_BASE64] = "base64 (whsec_...)", [SIGNATURE_TEXT] = "text"};
    const outboxd_setting *setting;
    for (size_t i = 0; (setting = host->setting(host, i)) != NULL; i++) {
        if (strcmp(setting->name, "secret") != 0)
            continue;
        if (row->signature == NULL) {
            host->fail(host, "secret", "verify = none would ignore the secret; name the provider, or remove secret");
            return false;
        }
        GBytes *key = signature_key_decode(setting->value, row->secret_encoding);
        if (key == NULL) {
            host->fail(host, "secret", "secret is empty or is not %s; copy it as the provider shows it",
                       forms[row->secret_encoding]);
            return false;
        }
        g_ptr_array_add(self->keys, key);
        g_ptr_array_add(self->secrets, g_strdup(setting->value));
    }
    if (row->signature != NULL && self->keys->len == 0) {
        host->fail(host, "verify", "verify = %s needs the provider's signing secret; set secret", row->name);
        return false;
    }
    return true;
}

static SignatureEncoding encoding_or(const outboxd_host *host, const char *name, SignatureEncoding otherwise)
{
    return host->option(host, name) != NULL ? (SignatureEncoding)host->number(host, name) : otherwise;
}

static bool add_custom(Verifier *self, const outboxd_host *host)
{
    const Preset row = {
        .name = "custom",
        .signature = host->option(host, "signature"),
        .signed_text = option_or(host, "signed_text", "{body}"),
        .timestamp = host->option(host, "timestamp"),
        .message_id = host->option(host, "message_id"),
        .signature_prefix = host->option(host, "signature_prefix"),
        .timestamp_prefix = host->option(host, "timestamp_prefix"),
        .signature_encoding = encoding_or(host, "signature_encoding", SIGNATURE_HEX),
        .secret_encoding = encoding_or(host, "secret_encoding", SIGNATURE_TEXT),
    };
    if (row.signature == NULL || row.message_id == NULL) {
        host->fail(host, "verify",
                   "verify = custom needs signature and message_id, such as {header.X-Signature} and {json.id}");
        return false;
    }
    return add_scheme(self, host, &row) && add_secrets(self, host, &row);
}

static bool add_preset(Verifier *self, const outboxd_host *host, const char *name)
{
    static const char *const custom_only[] = {"signature", "signature_prefix", "signature_encoding", "signed_text",
                                              "timestamp", "timestamp_prefix", "secret_encoding"};
    for (size_t i = 0; i < G_N_ELEMENTS(custom_only); i++) {
        if (host->option(host, custom_only[i]) != NULL) {
            host->fail(host, custom_only[i], "%s applies only with verify = custom", custom_only[i]);
            return false;
        }
    }
    const Preset *last = NULL;
    for (const Preset *row = presets; row->name != NULL; row++) {
        if (strcmp(row->name, name) != 0)
            continue;
        if (!add_scheme(self, host, row))
            return false;
        last = row;
    }
    g_assert(last != NULL); /* The host allows only PRESET_NAMES. */
    if (self->reply == NULL)
        self->reply = g_strdup(last->reply);
    self->max_body_bytes = MAX(self->max_body_bytes, last->max_body_bytes);
    self->keeps_short_id = last->keeps_short_id;
    const char *short_id = host->option(host, "message_id") == NULL ? last->short_id : NULL;
    return parse(host, "message_id", short_id, &self->short_id) &&
           parse(host, "message_id", last->event_date, &self->event_date) && add_secrets(self, host, last);
}

Verifier *verifier_new(const outboxd_host *host)
{
    Verifier *self = g_new0(Verifier, 1);
    self->schemes = g_ptr_array_new_with_free_func(scheme_free);
    self->secrets = g_ptr_array_new_with_free_func(g_free);
    self->keys = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    self->salt = g_strdup(host->option(host, "salt"));
    self->reply = g_strdup(host->option(host, "reply"));
    self->tolerance_s = host->number(host, "tolerance") / 1000;
    self->max_body_bytes = USUAL_BODY_BYTES;

    const char *name = host->option(host, "verify");
    bool valid = strcmp(name, "custom") == 0 ? add_custom(self, host) : add_preset(self, host, name);
    if (valid && parse(host, "key", host->option(host, "key"), &self->key))
        return self;
    verifier_free(self);
    return NULL;
}

void verifier_free(Verifier *self)
{
    g_ptr_array_unref(self->schemes);
    g_ptr_array_unref(self->secrets);
    g_ptr_array_unref(self->keys);
    g_free(self->salt);
    pattern_free(self->key);
    pattern_free(self->short_id);
    pattern_free(self->event_date);
    g_free(self->reply);
    g_free(self);
}

const char *verifier_reply(const Verifier *self)
{
    return self->reply != NULL ? self->reply : "OK";
}

size_t verifier_max_body_bytes(const Verifier *self)
{
    return self->max_body_bytes;
}

/* ---- Requests ---- */

/* Takes items off the list until one has the prefix, and gives what follows that. */
static bool next_item(const char **list, const char *prefix, outboxd_bytes *item)
{
    static const char separators[] = " ,";
    while (*(*list += strspn(*list, separators)) != '\0') {
        bool wanted = strncmp(*list, prefix, strlen(prefix)) == 0;
        if (wanted)
            *list += strlen(prefix);
        *item = (outboxd_bytes){*list, strcspn(*list, separators)};
        *list += item->size;
        if (wanted)
            return true;
    }
    return false;
}

static char *read_timestamp(const Scheme *how, const PatternValues *request)
{
    g_autoptr(GString) list = how->timestamp != NULL ? pattern_fill(how->timestamp, request) : NULL;
    const char *rest = list != NULL ? list->str : "";
    outboxd_bytes item;
    return next_item(&rest, how->timestamp_prefix, &item) ? g_strndup(item.data, item.size) : NULL;
}

static bool signed_with(GBytes *key, const Scheme *how, const PatternValues *request, const char *signatures)
{
    g_autoptr(GString) text = pattern_fill(how->signed_text, request);
    if (text == NULL)
        return false;
    guint8 digest[SIGNATURE_SIZE];
    signature_compute(key, &(outboxd_bytes){text->str, text->len}, 1, digest);
    outboxd_bytes claimed;
    while (next_item(&signatures, how->signature_prefix, &claimed))
        if (signature_matches(digest, claimed, how->signature_encoding))
            return true;
    return false;
}

static VerifierResult authenticate(const Verifier *self, const Scheme *how, PatternValues request, int64_t now_s)
{
    g_autoptr(GString) signatures = pattern_fill(how->signature, &request);
    if (signatures == NULL)
        return VERIFIER_UNSIGNED;
    if (how->unsigned_part != NULL && json_has(request.body, (const char *const *)how->unsigned_part))
        return VERIFIER_FORGED;

    g_autofree char *timestamp = read_timestamp(how, &request);
    request.timestamp = timestamp;
    request.salt = self->salt;
    bool authentic = false;
    for (guint i = 0; i < self->keys->len && !authentic; i++) {
        request.secret = self->secrets->pdata[i];
        authentic = signed_with(self->keys->pdata[i], how, &request, signatures->str);
    }
    if (!authentic)
        return VERIFIER_FORGED;
    bool fresh = how->timestamp == NULL ||
                 (timestamp != NULL && g_ascii_string_to_signed(timestamp, 10, now_s - self->tolerance_s,
                                                                now_s + self->tolerance_s, NULL, NULL));
    return fresh ? VERIFIER_ACCEPTED : VERIFIER_STALE;
}

static GString *fill_unless_empty(const Pattern *source, const PatternValues *request)
{
    g_autoptr(GString) text = source != NULL ? pattern_fill(source, request) : NULL;
    return text != NULL && text->len > 0 ? g_steal_pointer(&text) : NULL;
}

VerifierResult verifier_check(const Verifier *self, PatternValues request, int64_t now_s, GString **id, GString **key)
{
    VerifierResult furthest = VERIFIER_UNSIGNED;
    for (guint i = 0; i < self->schemes->len; i++) {
        const Scheme *how = self->schemes->pdata[i];
        VerifierResult result = how->signature != NULL ? authenticate(self, how, request, now_s) : VERIFIER_ACCEPTED;
        if (result == VERIFIER_ACCEPTED) {
            *id = fill_unless_empty(how->message_id, &request);
            if (*id != NULL) {
                *key = fill_unless_empty(self->key, &request);
                return VERIFIER_ACCEPTED;
            }
            result = VERIFIER_NO_ID;
        }
        furthest = MAX(furthest, result);
    }
    return furthest;
}

GString *verifier_short_id(const Verifier *self, outboxd_bytes body)
{
    return fill_unless_empty(self->short_id, &(PatternValues){.body = body});
}

bool verifier_prefers_short_id(const Verifier *self, const GString *id, const GString *short_id)
{
    return self->keeps_short_id != NULL && g_str_has_prefix(id->str + short_id->len, self->keeps_short_id);
}

bool verifier_is_copy(const Verifier *self, const GString *id, outboxd_bytes body, outboxd_bytes stored,
                      int64_t stored_at_s)
{
    const Scheme *how = self->schemes->pdata[0];
    g_autoptr(GString) stored_id = fill_unless_empty(how->message_id, &(PatternValues){.body = stored});
    if (stored_id != NULL)
        return g_string_equal(stored_id, id);
    g_autoptr(GString) text = fill_unless_empty(self->event_date, &(PatternValues){.body = body});
    g_autoptr(GDateTime) date = text != NULL ? g_date_time_new_from_iso8601(text->str, NULL) : NULL;
    return date == NULL || g_date_time_to_unix(date) <= stored_at_s + CLOCKS_DIFFER_S;
}

bool verifier_keeps_header(const Verifier *self, const char *name)
{
    static const char *const transport[] = {"host",   "connection",      "content-length", "transfer-encoding",
                                            "accept", "accept-encoding", "expect",         NULL};
    /* Providers often sign twice, and a signature lets its request be replayed. The host leaves out credentials. */
    if (g_strv_contains(transport, name) || strstr(name, "signature") != NULL || strstr(name, "hmac") != NULL)
        return false;
    const Scheme *first = self->schemes->pdata[0];
    return first->signature == NULL || !pattern_uses_header(first->signature, name);
}
