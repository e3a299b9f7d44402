/* How an adopted table tells pending rows from delivered ones, and what it records of failures. */
#pragma once

#include "store/mapping.h"

typedef struct {
    /* Each may be NULL. A next_attempt_at that is a count is not among them, since its unit is unknown. */
    const TableColumn *published, *attempts, *next_attempt_at, *last_error;
    bool is_users_own; /* The section has pending_when or set_published. */
    /* One condition in three spellings, all NULL where every row is pending: */
    char *condition;     /* for people, */
    char *predicate;     /* for the index, */
    char *pending;       /* and over `e`. */
    char *set_published; /* NULL where delivered rows are deleted. */
    char *set_failure;   /* See OutboxShape. */
    char *expired;       /* Over `e`: a marked row has outlived keep_delivered. NULL if they stay. */
    char *ignored;       /* For people: the line that lists the columns with no part in all this. */
} Marking;

/* Clear `marking` whatever the outcome. */
bool marking_resolve(Marking *marking, Db *db, const Mapping *mapping, GError **error);
void marking_clear(Marking *marking);
void marking_describe(const Marking *marking, const Section *section, GString *text);

/* Stores which columns each [outbox] section uses, marks included, for later resolving to compare with. */
bool mappings_record(Db *db, const Config *config, GError **error);
