/* The outboxd plugin interface, and its reference manual.
 *
 * A plugin is a shared object that exports one symbol, `outboxd_plugin`. It links against nothing of outboxd's:
 *
 *     cc -shared -fPIC $(pkg-config --cflags outboxd) my.c -o my.so
 *
 * Each [transport] or [inbox] section that names the plugin is one instance, with a thread of its own. Every
 * callback but `check` and `interrupt` runs on that thread and may block. Call the host's functions from the
 * callback you are in; only `log`, `option`, `number` and `setting` may also be called from other threads.
 * Arguments are borrowed for the call, unless stated otherwise.
 *
 * outboxd loads a plugin built for the same major version and a minor version no newer than its own. Within a major
 * version, structs only grow at their end, and zero or NULL means "not provided".
 *
 * 1.0  The first version.
 * 1.1  Events: `key_is_hex`, `header_types`. Results: `may_be_outage`, `login_refused`.
 *      The host: `recall`, `can_store`, `login_refused`, `may_forward`.
 */
#ifndef OUTBOXD_PLUGIN_H
#define OUTBOXD_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OUTBOXD_ABI_MAJOR 1
#define OUTBOXD_ABI_MINOR 1

/* ---- Events ---- */

/* `data` is NULL for "absent", which differs from empty. What the host hands out has a NUL after its last byte. */
typedef struct outboxd_bytes {
    const char *data;
    size_t size;
} outboxd_bytes;

typedef struct outboxd_header {
    const char *name;
    const char *value;
} outboxd_header;

/* What a header's value was in the event's JSON. Its text is the same either way: 5000, true. */
enum {
    OUTBOXD_HEADER_TEXT,
    OUTBOXD_HEADER_NUMBER,
    OUTBOXD_HEADER_BOOLEAN,
};

/* Text is UTF-8 and comes from the application: escape or refuse whatever your protocol cannot carry. */
typedef struct outboxd_event {
    const char *id; /* The same on every attempt. Pass it on, so that receivers can drop duplicates. */
    const char *topic;
    const char *type;      /* May be NULL. */
    outboxd_bytes key;     /* Absent: the event has no order. */
    outboxd_bytes payload; /* Opaque. Absent: an empty body, or a tombstone. */
    const outboxd_header *headers;
    size_t header_count;
    int64_t created_at_us;       /* Since the Unix epoch. */
    uint32_t attempts;           /* Attempts spent so far. */
    bool payload_is_binary;      /* It came from a bytea column, and need not be UTF-8. */
    bool may_have_arrived;       /* An earlier send had no clear answer. Survives crashes only with `looks_up`. */
    bool follows;                /* The event given to `send` just before has the same key; see `key_depth`. */
    bool key_is_hex;             /* The key's bytes are no text, so `key` spells them: \x, then two digits a byte. */
    const uint8_t *header_types; /* An OUTBOXD_HEADER_* for each header, or NULL if all are text. */
} outboxd_event;

/* Writes the bytes that a key with `key_is_hex` spells, and returns how many. `bytes` has room for `key.size / 2`. */
static inline size_t outboxd_key_from_hex(outboxd_bytes key, unsigned char *bytes)
{
    size_t size = 0;
    for (size_t at = 2; at + 1 < key.size; at += 2) {
        int high = key.data[at] > '9' ? key.data[at] + 9 : key.data[at];
        int low = key.data[at + 1] > '9' ? key.data[at + 1] + 9 : key.data[at + 1];
        bytes[size++] = (unsigned char)((high & 15) << 4 | (low & 15));
    }
    return size;
}

/* ---- Verdicts ---- */

typedef enum outboxd_verdict {
    OUTBOXD_CONFIRMED = 1, /* The destination has it durably. The event is deleted, so be sure. */
    OUTBOXD_REJECTED,      /* This event can never be delivered as it is: a dead letter at once. */
    OUTBOXD_FAILED,        /* This event failed and may succeed later: backs off and spends an attempt. */
    OUTBOXD_UNAVAILABLE,   /* No event could be delivered now: spends nothing, counts toward the breaker. */
    OUTBOXD_THROTTLED,     /* The destination asks for a pause: spends nothing, the whole transport waits. */
    OUTBOXD_RETURNED,      /* Handed back through no fault of its own; it will be offered again at once. */
} outboxd_verdict;

typedef struct outboxd_result {
    outboxd_verdict verdict;
    /* One line: why it failed, or where it went ("partition 3, offset 17"). It is shown in logs and in `status`,
     * so it must hold no payload, response body or secret. May be NULL when confirmed. */
    const char *summary;
    /* The destination's answer. Stored with the event (as its receipt, if confirmed) and never logged. */
    outboxd_bytes response;
    /* Throttled: how long the transport waits. Failed: the least that the event waits. 0 leaves it to the host. */
    int64_t retry_after_ms;
    bool may_have_arrived;  /* Not confirmed, yet the destination may have acted on it. */
    bool destination_alive; /* Failed, in a way that rules out an outage (an unknown topic, say). */
    /* Rejected, by an answer that a broken gateway would give to every event (a bare 400). A few of these in a row
     * make dead letters; more are waited out as an outage. */
    bool may_be_outage;
    /* Unavailable, because the credentials were refused. Repeating that can lock an account, so the breaker opens at
     * once, and its waits grow to minutes. */
    bool login_refused;
} outboxd_result;

/* ---- Options ---- */

typedef enum outboxd_option_type {
    OUTBOXD_TEXT,
    OUTBOXD_INTEGER,  /* Not negative. */
    OUTBOXD_BOOLEAN,  /* true, false, yes, no, on, off. As a number: 1 or 0. */
    OUTBOXD_DURATION, /* 250ms, 30s, 5min, 24h, 90d. As a number: milliseconds. */
    OUTBOXD_SIZE,     /* 512B, 64KB, 32MB, 1GB, in powers of 1024. As a number: bytes. */
    OUTBOXD_CHOICE,   /* One of `words`. As a number: its index. */
    OUTBOXD_TEMPLATE, /* Text for `expand`. A {name} that is neither the event's nor in `words` is an error. */
} outboxd_option_type;

enum {
    OUTBOXD_REQUIRED = 1 << 0,
    OUTBOXD_SECRET = 1 << 1,     /* The host never prints the value. */
    OUTBOXD_REPEATABLE = 1 << 2, /* The key may stand several times; read it with `setting`. */
};

/* One ini key. The host refuses unknown keys and malformed values before the plugin sees any. */
typedef struct outboxd_option {
    const char *name; /* Lower case. "header.*" stands for every key that starts with "header.". */
    outboxd_option_type type;
    unsigned flags;
    const char *default_value; /* As it would be written in the file; may be NULL. */
    const char *help;
    const char *words; /* Separated by spaces; see OUTBOXD_CHOICE and OUTBOXD_TEMPLATE. */
} outboxd_option;

/* A key as it stands in the file. The part that a "*" stands for keeps its letter case. */
typedef struct outboxd_setting {
    const char *name;
    const char *value;
} outboxd_setting;

/* ---- Templates ---- */

typedef enum outboxd_escape {
    OUTBOXD_ESCAPE_NONE,
    OUTBOXD_ESCAPE_URL,  /* Percent-encodes all but letters, digits and -._~ */
    OUTBOXD_ESCAPE_JSON, /* For the inside of a JSON string. */
    OUTBOXD_ESCAPE_XML,  /* For XML text or an attribute value. */
} outboxd_escape;

/* A placeholder of the plugin's own. A list of them ends with a NULL name. */
typedef struct outboxd_variable {
    const char *name;
    outboxd_bytes value;
    bool verbatim; /* Never escaped. */
} outboxd_variable;

/* ---- Received messages ---- */

typedef struct outboxd_message {
    outboxd_bytes id;  /* Stable across redeliveries, and not empty. Messages with one id are stored once. */
    outboxd_bytes key; /* Workers get a key's messages in order. May be absent. */
    outboxd_bytes payload;
    const outboxd_header *headers; /* The host leaves out credentials, which it knows by their names. */
    size_t header_count;
    const char *defect; /* If set, the message is stored in quarantine, with this as its error. */
} outboxd_message;

/* For `recall`. The time is since the Unix epoch. */
typedef void outboxd_found(void *context, size_t index, outboxd_bytes payload, int64_t received_at_us);

/* ---- The host ---- */

typedef enum outboxd_log_level {
    OUTBOXD_LOG_ERROR,
    OUTBOXD_LOG_WARNING,
    OUTBOXD_LOG_INFO,
    OUTBOXD_LOG_DEBUG,
} outboxd_log_level;

/* Valid from `open` until `close` returns, as are the strings that `option` and `setting` return. */
typedef struct outboxd_host outboxd_host;
struct outboxd_host {
    const char *name; /* The section's. */
    int64_t timeout_ms;
    int64_t connect_timeout_ms;
    uint32_t max_in_flight;
    bool wants_receipts; /* If false, nobody reads the summary or response of a confirmed event. */
    int wake_fd;         /* Readable when `poll` or `receive` should return. Wait on it; never read or close it. */

    /* An option's value, or its default, or NULL. */
    const char *(*option)(const outboxd_host *host, const char *name);
    /* The same as a number (see outboxd_option_type), or 0. */
    int64_t (*number)(const outboxd_host *host, const char *name);
    /* The plugin's keys in file order; NULL past the last. */
    const outboxd_setting *(*setting)(const outboxd_host *host, size_t index);

    /* Never log a payload or a secret. Repeats are summarised for you. */
    void (*log)(const outboxd_host *host, outboxd_log_level level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

    /* Says why `check`, `open`, `probe` or `receive` is about to fail: the cause and the remedy. `option` names the
     * key at fault, so that the user is shown its line, or is NULL. */
    void (*fail)(const outboxd_host *host, const char *option, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

    /* Gives an event its one verdict. The event is gone when this returns; the result is copied. */
    void (*done)(const outboxd_host *host, const outboxd_event *event, const outboxd_result *result);

    /* Fills in {id}, {topic}, {key}, {type}, {header.NAME} and `variables` (may be NULL); other braces are literal.
     * `event` may be NULL. An absent key or type is empty. Returns text to free(), and its length in `*size` (may be
     * NULL). Returns NULL if the event lacks a header or a value cannot be escaped; `*problem` then says so, fit for
     * a result's summary, until the next call. */
    char *(*expand)(const outboxd_host *host, const char *text, const outboxd_event *event,
                    const outboxd_variable *variables, outboxd_escape escape, size_t *size, const char **problem);

    /* Receivers only. Commits the messages to the inbox, in order, in one transaction. Acknowledge them only if it
     * returns true, which it also does for duplicates. After false, offer them again, ahead of any later ones. */
    bool (*store)(const outboxd_host *host, const outboxd_message *messages, size_t count);
    /* Receivers only, for `status` and the metrics: messages turned away since the last call (forged, too large),
     * and how many wait at the source, or -1 if unknown. */
    void (*report)(const outboxd_host *host, uint64_t refused, int64_t lag);
    /* Receivers only, for ids that have changed form or can collide. Calls `found` for each of the ids that the inbox
     * holds, with its index. `payload` is absent once retention has removed it. After false, acknowledge nothing. */
    bool (*recall)(const outboxd_host *host, const outboxd_bytes *ids, size_t count, outboxd_found *found,
                   void *context);

    /* Receivers only. Whether the database would take messages now; it may block as long as `store`. Ask before you
     * take messages from a source that allows each only so many deliveries. */
    bool (*can_store)(const outboxd_host *host);
    /* Receivers only, beside `fail`: the credentials were refused. Repeating that can lock an account, so the pauses
     * before the next `open` grow to minutes. */
    void (*login_refused)(const outboxd_host *host);

    /* For transports that call a third party: whether an event's header of this name may go there. One that holds a
     * credential, or overrides the request's method, URL or caller, may only if your `option` lists that very name,
     * among others separated by commas. Always give the same `option`. */
    bool (*may_forward)(const outboxd_host *host, const char *name, const char *option);
};

/* ---- The plugin ---- */

typedef struct outboxd_traits {
    uint32_t max_in_flight; /* Default for the ini key: events without a verdict. 0 means 1. */
    /* How many events of one key may be without a verdict at once. 0 means 1, and order is the host's business.
     * Above 1, a key's events of one topic come as a run of consecutive `send` calls, and the plugin guarantees that
     * none arrives ahead of an earlier one of its run, even if that one fails. When it cannot guarantee that, it
     * answers OUTBOXD_RETURNED to the first event that `follows`; the host then keeps back the rest of the run. */
    uint32_t key_depth;
    bool looks_up; /* It asks the destination before it sends an event that `may_have_arrived`. */
    /* For `format = cloudevents`: what attribute headers start with ("ce-" if NULL), and whether their values are
     * percent-encoded. */
    const char *cloudevents_prefix;
    bool cloudevents_percent_encoding;
} outboxd_traits;

/* The receiving half, for [inbox] sections. `check`, `open`, `probe`, `interrupt` and `close` are as for sending. */
typedef struct outboxd_receiver {
    const outboxd_option *options;
    bool (*check)(const outboxd_host *host);
    void *(*open)(const outboxd_host *host);
    /* Called over and over. Waits up to `timeout_ms` for messages, calls `store`, and acknowledges. Returns false,
     * after `fail`, to be closed and opened again after a pause. */
    bool (*receive)(void *state, int timeout_ms);
    bool (*probe)(void *state);
    void (*interrupt)(void *state);
    void (*close)(void *state);
} outboxd_receiver;

struct outboxd_plugin {
    uint16_t abi_major; /* Fill these three with OUTBOXD_PLUGIN_HEAD. */
    uint16_t abi_minor;
    uint32_t size;
    const char *name;
    const outboxd_option *options; /* Ends with a NULL name; may be NULL. */
    const outboxd_traits *traits;  /* May be NULL. */

    /* Optional. Checks the settings as the file is loaded, on any thread, with no network and no side effect, and
     * may adjust `traits` to them. Returns false after `fail`. `host` is valid only during the call. */
    bool (*check)(const outboxd_host *host, outboxd_traits *traits);

    /* Returns the instance's state, or NULL after `fail`; events then wait, and `open` is tried again. */
    void *(*open)(const outboxd_host *host);

    /* Sends one event. Call `done` for it exactly once: here, or in a later `send` or `poll`, within `timeout_ms`
     * for each request that it takes. The event stays valid until then. Never retry what may have arrived:
     * retrying is the host's job. */
    void (*send)(void *state, const outboxd_event *event);

    /* Optional, for plugins that keep sends in flight. Called after each batch of sends, then over and over while
     * verdicts are due, and about once a second otherwise. Flush, wait up to `timeout_ms` for your sockets or
     * `wake_fd`, call `done` for what has ended, and return: verdicts take effect then. */
    void (*poll)(void *state, int timeout_ms);

    /* Optional, for `outboxd check`. Tests the destination and the login within `connect_timeout_ms`, and delivers
     * nothing. Returns false after `fail`. */
    bool (*probe)(void *state);

    /* Optional. Called from another thread, between `open` and `close`, to make a blocked callback return soon:
     * at shutdown, when the lease is lost, or when a callback overstays. `close` follows. Must not block. */
    void (*interrupt)(void *state);

    /* Abandons all sends promptly and frees the state. Events without a verdict go back to the host as "may have
     * arrived"; nothing may touch or send them after this returns. The instance may be opened again later. */
    void (*close)(void *state);

    const outboxd_receiver *receiver; /* Optional. A plugin that only receives leaves `open` and `send` NULL. */
};

#define OUTBOXD_PLUGIN_HEAD                                                                                            \
    .abi_major = OUTBOXD_ABI_MAJOR, .abi_minor = OUTBOXD_ABI_MINOR, .size = sizeof(struct outboxd_plugin)

/* Define this: const struct outboxd_plugin outboxd_plugin = {OUTBOXD_PLUGIN_HEAD, .name = "mine", ...}; */
extern __attribute__((visibility("default"))) const struct outboxd_plugin outboxd_plugin;

#ifdef __cplusplus
}
#endif

#endif
