#include "host/header_filter.h"

#include "base/log.h"

#define STORE_OPTION "store_headers"

enum {
    /* Senders choose the names, so only so many are remembered. */
    MOST_DECISIONS = 1000,
    LONGEST_REMEMBERED_NAME = 128,
};

enum {
    HARMLESS = 0,
    NOT_STORED = 1 << HEADERS_TO_INBOX,
    NOT_FORWARDED = 1 << HEADERS_TO_THIRD_PARTY,
    WITHHELD = NOT_STORED | NOT_FORWARDED,
};

/* Globs over a name's letters and digits, in lower case. The first that matches decides. */
static const struct {
    unsigned treatment;
    const char *globs;
} rules[] = {
    /* Tokens that grant nothing. */
    {HARMLESS, "*idempoten??token *deduptoken *deduplicationtoken *pagetoken *continuationtoken *fencingtoken"},
    {WITHHELD, "*authori?ation* *authentic* *cookie* *token* *secret* *credential* *session* *bearer* *jwt* "
               "*assertion* *password* *passwd* *passphrase* *passcode* *passkey* *pass *pwd *apikey* *accesskey* "
               "*privatekey* oidc* xoidc* *amznoidc* *oidcclaim* otp xotp *totp"},
    /* Keys that identify or order a message. */
    {HARMLESS, "*idempoten??key *eventkey *partitionkey *routingkey *messagekey *outboxkey *dedupkey *dedupekey "
               "*deduplicationkey *orderkey *orderingkey *groupkey *shardkey *shardingkey *hashkey *aggregatekey "
               "*businesskey *correlationkey *entitykey *recordkey *objectkey *cachekey *sortkey *kafkakey *publickey"},
    /* Any other X-...-Key is, by custom, the name of a service and its API key. */
    {WITHHELD, "x*key *appkey *applicationkey *clientkey *consumerkey *subscriptionkey *masterkey *adminkey "
               "*licen?ekey *accountkey *servicekey *sharedkey *signingkey *encryptionkey *securitykey *webhookkey "
               "*developerkey *userkey *merchantkey *integrationkey"},
    {HARMLESS, "*author*"},
    {WITHHELD, "*auth*"},
    /* A request's URL: going out it redirects the request, and coming in its query may hold a token. */
    {WITHHELD, "*originalur? *originalpath *rewriteur? *forwardedur? *requestur? *realur? *scriptur? *overrideur? "
               "*ur?override *destinationur? *proxyur? *replacedpath"},
    {NOT_STORED, "referer"},
    /* The method, the host and the caller. */
    {NOT_FORWARDED, "*httpmethod* *methodoverride* *overridemethod xmethod xoriginalmethod forwarded xforwarded* "
                    "*forwardedfor xhost *originalhost *hostoverride xrealip xclientip trueclientip *remoteuser"},
};

static unsigned treatment_of(const char *name)
{
    /* Servers read X_Api_Key as X-Api-Key, and producers also write apiKey. */
    g_autoptr(GString) letters = g_string_new(NULL);
    for (; *name; name++) {
        if (g_ascii_isalnum(*name))
            g_string_append_c(letters, g_ascii_tolower(*name));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
        g_auto(GStrv) globs = g_strsplit(rules[i].globs, " ", -1);
        for (char **glob = globs; *glob; glob++) {
            if (g_pattern_match_simple(*glob, letters->str))
                return rules[i].treatment;
        }
    }
    return HARMLESS;
}

static bool is_named(const char *list, const char *name)
{
    g_auto(GStrv) names = g_strsplit_set(list ? list : "", ", \t", -1);
    for (char **each = names; *each; each++) {
        if (g_ascii_strcasecmp(*each, name) == 0)
            return true;
    }
    return false;
}

void header_filter_init(HeaderFilter *filter, const Section *section, HeaderDirection direction)
{
    *filter = (HeaderFilter){section, direction, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

void header_filter_fini(HeaderFilter *filter)
{
    g_hash_table_unref(filter->decisions);
}

static void log_withheld(const HeaderFilter *filter, const char *name, const char *option)
{
    bool inbound = filter->direction == HEADERS_TO_INBOX;
    LogFields fields = {0};
    *(inbound ? &fields.inbox : &fields.transport) = filter->section->name;
    log_info(&fields, "the header %s is not %s, since it may hold a credential%s; if it should be, name it in %s", name,
             inbound ? "stored" : "forwarded", inbound ? "" : " or redirect the request", option);
}

bool header_filter_passes(HeaderFilter *filter, const char *name, const char *option)
{
    void *decision = NULL;
    if (g_hash_table_lookup_extended(filter->decisions, name, NULL, &decision))
        return decision != NULL;
    bool passes =
        !(treatment_of(name) & 1U << filter->direction) || is_named(section_text(filter->section, option), name);
    if (g_hash_table_size(filter->decisions) < MOST_DECISIONS && strlen(name) <= LONGEST_REMEMBERED_NAME) {
        g_hash_table_insert(filter->decisions, g_strdup(name), passes ? filter : NULL);
        if (!passes)
            log_withheld(filter, name, option);
    }
    return passes;
}

outboxd_message *header_filter_messages(HeaderFilter *filter, const outboxd_message *messages, size_t count)
{
    size_t header_count = 0;
    bool all_pass = true;
    for (const outboxd_message *message = messages; message < messages + count; message++) {
        header_count += message->header_count;
        for (size_t i = 0; all_pass && i < message->header_count; i++)
            all_pass = header_filter_passes(filter, message->headers[i].name, STORE_OPTION);
    }
    if (all_pass)
        return NULL;

    outboxd_message *copies = g_malloc(count * sizeof *copies + header_count * sizeof(outboxd_header));
    outboxd_header *kept = (outboxd_header *)(copies + count);
    for (size_t at = 0; at < count; at++) {
        copies[at] = messages[at];
        copies[at].headers = kept;
        for (size_t i = 0; i < messages[at].header_count; i++) {
            if (header_filter_passes(filter, messages[at].headers[i].name, STORE_OPTION))
                *kept++ = messages[at].headers[i];
        }
        copies[at].header_count = (size_t)(kept - copies[at].headers);
    }
    return copies;
}
