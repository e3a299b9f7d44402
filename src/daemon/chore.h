/* A part that runs one short job on the pipeline's housekeeping connection, again and again. */
#pragma once

#include "daemon/pipeline.h"

/* Each callback gets the struct that the Chore is the first member of. */
typedef struct {
    /* Asked at every step once the rest is over. NULL means always. */
    bool (*may_start)(void *owner, Micros now);
    bool (*run)(void *owner, Db *db, GError **error); /* On the thread. */
    /* Returns how long to rest. A failure has been reported already. */
    Micros (*done)(void *owner, bool succeeded, Micros took);
} ChoreType;

typedef struct {
    Part part;
    Pipeline *pipeline;
    const ChoreType *type;
    DbJob job;
    Micros due;
    Micros usual_cost;
    bool delays_drain;
} Chore;

/* Adds a part of `size` bytes, which begins with a Chore and is otherwise zero. It is due at once. */
void *chore_add(Pipeline *pipeline, const ChoreType *type, size_t size);

/* The rest that keeps work of this cost to a hundredth of the time. It goes by an average, so that one stall of the
 * machine does not put the chore off for a hundred times as long. */
Micros chore_long_rest(Chore *chore, Micros cost);
