#include "store/row_stream.h"

#include "store/rows.h"

/* Rows beyond the budget are read and dropped. Past this much, reconnecting is quicker. */
#define MOST_BYTES_DROPPED ((size_t)64 << 20)

static bool take_rows(RowStream *stream, PGconn *connection, GError **error)
{
    RowDecoder decoder;
    row_decoder_init(&decoder, stream->source->policy, clock_now());
    size_t taken = 0, dropped = 0;
    bool succeeded = true;
    char *message;
    for (int size; succeeded && !stream->abandoned && (size = PQgetCopyData(connection, &message, false)) > 0;
         PQfreemem(message)) {
        Event *event;
        if (taken > 0 && taken >= stream->max_bytes) {
            stream->cut_short = true;
            dropped += size;
            stream->abandoned = dropped > MOST_BYTES_DROPPED;
        } else if (!row_decode(&decoder, message, size, &event)) {
            succeeded = fail(error, ERROR_SCHEMA, "a row of %s has an unexpected shape; run `outboxd check`",
                             stream->source->outbox->table);
        } else if (event) {
            taken += event->size_bytes;
            stream->take(stream->owner, event);
        }
    }
    row_decoder_fini(&decoder);
    return succeeded;
}

bool row_stream_run(RowStream *stream, const char *statements, GError **error)
{
    Db *db = stream->db;
    PGconn *connection = db_enter(db, error);
    if (!connection)
        return false;
    g_autofree char *sql = g_strconcat(db_reading_preamble(db), statements, "COMMIT", NULL);
    row_stream_clear(stream);
    stream->results = g_ptr_array_new_with_free_func((GDestroyNotify)PQclear);
    stream->abandoned = false;
    bool succeeded = PQsendQuery(connection, sql) || db_check(db, NULL, error);
    for (PGresult *result; (result = PQgetResult(connection));) {
        ExecStatusType status = PQresultStatus(result);
        succeeded = succeeded && db_check(db, result, error);
        if (status == PGRES_TUPLES_OK)
            g_ptr_array_add(stream->results, result);
        else
            PQclear(result);
        if (status == PGRES_COPY_OUT &&
            (!(succeeded = succeeded && take_rows(stream, connection, error)) || stream->abandoned))
            break;
    }
    if (stream->abandoned)
        db_disconnect(db);
    return db_leave(db, succeeded) || outbox_explain_failure(stream->source->outbox, error);
}

void row_stream_clear(RowStream *stream)
{
    g_clear_pointer(&stream->results, g_ptr_array_unref);
}
