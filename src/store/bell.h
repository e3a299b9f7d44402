/* The wake-up for sleeping relays. Writers to outboxd.outbox ring only while some relay has the bell armed; see the
 * trigger in sql/schema/outbox.sql. It needs a connection of its own. */
#pragma once

#include "store/db.h"

/* `*usable` is false behind a pooler, where the lock would outlive the relay, and where transactions may be prepared,
 * which a NOTIFY would abort. */
bool bell_listen(Db *db, bool *usable, GError **error);
/* `*armed` is false if a writer is at work, or another relay has armed it. Read once more after arming. */
bool bell_arm(Db *db, bool *armed, GError **error);
bool bell_disarm(Db *db, GError **error);
/* Call at least this often: the server ends a silent session, which frees the bell of a frozen relay. */
#define BELL_PING_INTERVAL (3 * SECOND)
bool bell_ping(Db *db, GError **error);
/* Waits for a ring, for `wake_fd`, or for the time to pass. */
bool bell_wait(Db *db, int wake_fd, Micros timeout, bool *rang, GError **error);
