/* What operators can order, beside replays and discards. Each is one transaction that also records it; relays learn of
 * it at their next heartbeat. */
#pragma once

#include "store/desk.h"

/* `*changed` is false if the transport was in that state already. */
bool order_pause(const Desk *desk, const char *transport, bool paused, bool *changed, GError **error);
/* Makes a dead letter of the waiting event with the selection's one id. */
bool order_skip(const Desk *desk, const Selection *selection, GError **error);
/* Ends every breaker's wait, and the backoffs of the selected events, which it counts. */
bool order_retry_now(const Desk *desk, const Selection *selection, int64_t *count, GError **error);
/* Copies kept deliveries back into outboxd.outbox. */
bool order_resend(const Desk *desk, const Selection *selection, bool dry_run, int64_t *count, GError **error);

typedef struct {
    int64_t undelivered, delivered, received;
    int64_t left_in_adopted; /* Rows of the key in the application's own tables. */
} Erasure;

bool order_erase(const Desk *desk, const char *key, Erasure *erasure, GError **error);
