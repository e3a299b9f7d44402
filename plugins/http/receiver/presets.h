/* How each provider signs its callbacks. */
#pragma once

#include "../signature.h"

/* One way to sign and identify a request. A provider with several has a row for each, and the first that fits counts.
 * The ini keys of `verify = custom` have the names of these fields. */
typedef struct Preset {
    const char *name;
    /* Patterns; see pattern.h. */
    const char *signature; /* NULL: nothing is verified. */
    const char *signed_text;
    const char *timestamp; /* Seconds since the Unix epoch. NULL: the age is not checked. */
    const char *message_id;
    /* The start of message_id, which was the whole id in release 0.1. A message that the inbox holds under it is not
     * stored again. NULL if the id has not changed. */
    const char *short_id;
    const char *keeps_short_id; /* Text. An id that goes on like this is cut to short_id, unless that is taken. */
    const char *event_date;     /* In ISO 8601. It tells messages apart once the content of the stored one is gone. */
    /* `signature` and `timestamp` yield lists, split at spaces and commas. The items with these prefixes count. */
    const char *signature_prefix;
    const char *timestamp_prefix;
    SignatureEncoding signature_encoding;
    SignatureEncoding secret_encoding;
    const char *unsigned_part; /* A JSON path. A request that has anything there is refused. */
    size_t max_body_bytes;     /* The default of max_body_size. 0: 1MB. */
    const char *reply;         /* NULL: "OK". */
} Preset;

/* The values of `verify`. */
#define PRESET_NAMES "stripe standard-webhooks github shopify iyzico paytr adyen custom none"

/* Ends with a NULL name. */
extern const Preset presets[];
