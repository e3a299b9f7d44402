/* An inbox's offsets: commits them, and notices when one has lost its meaning.
 *
 * A topic that is deleted and created again has the same name and the same offsets, and a consumer that does not
 * notice goes on in the middle of it. librdkafka 2.0 knows no topic ids. But the broker deletes a group's offsets with
 * their topic, so an offset of ours that has vanished shows the change. We commit only right after we have seen that
 * none has, because a commit would hide it.
 *
 * Records that were deleted before we read them are a gap. Each gap is stored as a quarantined message, which keeps
 * `status` failing until a person has seen it. */
#pragma once

#include "client.h"

typedef struct Offsets {
    const outboxd_host *host;
    rd_kafka_t *client;
    GHashTable *partitions; /* A set of Progress. */
    struct Progress *last;  /* The one looked up last, or NULL. */
} Offsets;

typedef enum OffsetsState {
    OFFSETS_VALID,
    OFFSETS_UNKNOWN, /* The group's coordinator did not answer. */
    OFFSETS_VANISHED,
} OffsetsState;

void offsets_init(Offsets *self, const outboxd_host *host, rd_kafka_t *client);
void offsets_fini(Offsets *self);

/* Asks the broker about the assigned partitions and those that records came from. Unless all is valid, `problem`
 * says why. */
OffsetsState offsets_verify(Offsets *self, int timeout_ms, char problem[TEXT_BYTES]);

/* Call it for each record that is polled. Returns false if its partition is new to us, and so unverified. */
bool offsets_track(Offsets *self, const rd_kafka_message_t *record);

/* Call it for each verified record, in order, before it is stored. Returns false if a gap before it could not be
 * stored. */
bool offsets_advance(Offsets *self, const rd_kafka_message_t *record);

/* Call it right after `offsets_verify`, and only when every record that was polled is stored. `caught_up`: librdkafka
 * holds no more either. */
void offsets_commit(Offsets *self, bool caught_up);
