/* A user's own table as an outbox: its mapping, its marks, and the column that orders it. */
#pragma once

#include "store/marking.h"
#include "store/outbox.h"

#define ADDED_COLUMN "outboxd_seq"

typedef struct {
    Mapping *mapping;
    Marking marking;
    char *set_published; /* The marking's, as our statements need it. */
    /* Where the column is yet to be added, these say how it will be. */
    char *order_column; /* Quoted. */
    char *sequence;     /* Qualified and quoted. */
    bool order_is_ours; /* It is ADDED_COLUMN, which is 0 in rows that are older than it. */
    bool order_is_unique, has_order_column, has_index;
} Adoption;

/* One for each [outbox] section that is polled, whether or not `init` has prepared its table. */
GPtrArray *adoptions_resolve(Db *db, const Config *config, GError **error);
/* The checks of pending_when and set_published that cost too much to make for every command. */
bool adoptions_rehearse(Db *db, const GPtrArray *adoptions, GError **error);

bool adoption_check_prepared(const Adoption *adoption, GError **error);
Outbox *adoption_outbox(const Adoption *adoption);

/* The quoted name of an object that goes with a table, short enough for PostgreSQL. */
char *adoption_object_name(const char *bare_table, const char *suffix);
