/* The relations of a replication stream whose inserts are events. The server describes each only once, so their
 * descriptions are kept. There are several after a table was replaced: the old one may still be written to. */
#pragma once

#include "store/pgoutput.h"
#include "store/table.h"

typedef struct Relations Relations;

/* `table` is borrowed. */
Relations *relations_new(const Table *table);
void relations_free(Relations *relations);

/* Counts a relation in, whatever it is called. */
void relations_add(Relations *relations, uint32_t id);
/* Keeps a description, which was parsed from `bytes`, if its relation is counted in or has the table's name. Returns
 * whether it did. */
bool relations_note(Relations *relations, const PgoutputMessage *description, outboxd_bytes bytes);
/* The latest description, valid until the next call. NULL for a relation whose inserts are no events. */
const PgoutputMessage *relations_find(Relations *relations, uint32_t id);
