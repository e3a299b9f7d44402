#include "store/heartbeat.h"

#include "store/schema.h"
#include "store/sql_text.h"

bool heartbeat_send(Db *db, Heartbeat *heartbeat, GError **error)
{
    g_auto(Params) params = {0};
    params_add_text(&params, heartbeat->relay);
    params_add_text(&params, heartbeat->name);
    params_add_bool(&params, heartbeat->joining);
    params_add_int(&params, heartbeat->beat);
    params_add_int(&params, heartbeat->lease);
    params_add_int(&params, (int64_t)heartbeat->keep);
    params_add_bool(&params, heartbeat->wants_lanes);
    params_add_text(&params, heartbeat->report);
    params_add_text(&params, heartbeat->transports_seen);
    g_autoptr(PGresult) row = db_query(db, sql_heartbeat, &params, error);
    if (!row || !schema_check_versions(result_int(row, 0, 4, 0), result_int(row, 0, 5, 0), error))
        return false;
    heartbeat->owned = (Lanes)result_int(row, 0, 0, 0);
    heartbeat->share = (int)result_int(row, 0, 1, 0);
    heartbeat->refreshes = result_int(row, 0, 2, 0);
    heartbeat->retries = result_int(row, 0, 3, 0);
    heartbeat->transports = json_loads(PQgetvalue(row, 0, 6), 0, NULL);
    heartbeat->database_time = result_int(row, 0, 7, 0);
    return true;
}

void heartbeat_clear(Heartbeat *heartbeat)
{
    g_free(heartbeat->report);
    g_free(heartbeat->transports_seen);
    json_decref(heartbeat->transports);
    *heartbeat = (Heartbeat){0};
}

bool heartbeat_leave(Db *db, const char *relay, bool settled, GError **error)
{
    return db_execute(db, sql_leave, TEXT_PARAMS(relay, settled ? "t" : "f"), error);
}
