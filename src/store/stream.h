/* Streams one capture's slot into the spool. Blocks, and is for one thread. */
#pragma once

#include "store/capture.h"

typedef struct Stream Stream;

/* Borrows all three; `wire` is a replication connection. Capture must have begun. It first ends what an earlier relay
 * left behind, so the caller's lease must entitle it to stream. */
Stream *stream_open(Db *db, Db *wire, const Capture *capture, const char *relay_id, GError **error);
/* What was read and not stored will be read again. */
void stream_close(Stream *stream);

/* Waits for the server or `wake_fd`, for a second at most, then reads, stores and confirms what is due. `*spooled`
 * tells whether it stored events. It stores its position as soon as that reaches `goal`. Close it after a failure. */
bool stream_advance(Stream *stream, int wake_fd, Lsn goal, bool *spooled, GError **error);
/* Every transaction that committed before this is in the spool. */
Lsn stream_position(const Stream *stream);
