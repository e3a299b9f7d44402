/* A thread that looks after a connection while the connection's own thread is blocked elsewhere. The two never use
 * the connection at the same time. */
#pragma once

typedef struct Keepalive Keepalive;

/* Between `keepalive_begin` and `keepalive_end`, calls `tend` about every `interval_ms`, the first time after that
 * long. Returns NULL if no thread can be started. */
Keepalive *keepalive_new(int interval_ms, void (*tend)(void *data), void *data);
void keepalive_free(Keepalive *keepalive);

void keepalive_begin(Keepalive *keepalive);
/* Waits for a call of `tend` that is under way. */
void keepalive_end(Keepalive *keepalive);
