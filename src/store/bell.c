#include "store/bell.h"

#include <poll.h>

#define BELL_LOCK "(1869968482, 1)"

bool bell_listen(Db *db, bool *usable, GError **error)
{
    g_autoptr(PGresult) row = db_ask(
        db, "SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('max_prepared_transactions')", error);
    if (!row)
        return false;
    /* A pooler makes up the process id that it gives its clients. */
    *usable = result_int(row, 0, 0, 0) == PQbackendPID(db_enter(db, NULL)) && result_int(row, 0, 1, 0) == 0;
    db_leave(db, true);
    return !*usable || db_script(db, "SET idle_session_timeout = '10s'; LISTEN outboxd", error);
}

bool bell_arm(Db *db, bool *armed, GError **error)
{
    g_autoptr(PGresult) row = db_ask(db, "SELECT pg_catalog.pg_try_advisory_lock" BELL_LOCK, error);
    *armed = row && result_bool(row, 0, 0);
    return row != NULL;
}

bool bell_disarm(Db *db, GError **error)
{
    return db_script(db, "SELECT pg_catalog.pg_advisory_unlock" BELL_LOCK, error);
}

bool bell_ping(Db *db, GError **error)
{
    return db_script(db, "SELECT", error);
}

static bool take_notifications(PGconn *connection)
{
    bool any = false;
    for (PGnotify *notification; (notification = PQnotifies(connection)); any = true)
        PQfreemem(notification);
    return any;
}

bool bell_wait(Db *db, int wake_fd, Micros timeout, bool *rang, GError **error)
{
    PGconn *connection = db_enter(db, error);
    if (!connection)
        return false;
    db_leave(db, true);
    if ((*rang = take_notifications(connection)))
        return true;
    struct pollfd watched[] = {{.fd = PQsocket(connection), .events = POLLIN}, {.fd = wake_fd, .events = POLLIN}};
    if (poll(watched, 2, (int)(timeout / MILLISECOND)) > 0 && watched[0].revents && !PQconsumeInput(connection))
        return db_check(db, NULL, error);
    *rang = take_notifications(connection);
    return true;
}
