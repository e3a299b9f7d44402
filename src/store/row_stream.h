/* Runs a route's reading statements. Rows come by COPY, one message at a time, so memory is bounded whatever their
 * sizes. Each run is one transaction in one message, so a relay that freezes leaves none open. */
#pragma once

#include "store/source.h"

typedef struct {
    Db *db;
    const Source *source;
    void (*take)(void *owner, Event *event); /* Gets each row of a COPY, and owns it. */
    void *owner;
    size_t max_bytes; /* The row that passes this is the last that is taken. */

    GPtrArray *results; /* Of the last run's SELECTs. */
    bool cut_short;     /* Rows were left over. */
    bool abandoned; /* So many, in the last run, that its connection was dropped, with the statements that follow. */
} RowStream;

bool row_stream_run(RowStream *stream, const char *statements, GError **error);
void row_stream_clear(RowStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RowStream, row_stream_clear)
