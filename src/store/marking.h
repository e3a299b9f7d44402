/* How an adopted table tells pending rows from delivered ones, and what it records of failures. */
#pragma once

#include "store/mapping.h"

typedef struct {
    const TableColumn *published, *attempts, *next_attempt_at, *last_error; /* Each may be NULL. */
    bool is_users_own; /* The section has pending_when or set_published. */
    /* One condition in three spellings, all NULL where every row is pending: */
    char *condition;     /* for people, */
    char *predicate;     /* for the index, */
    char *pending;       /* and over `e`. */
    char *set_published; /* NULL where delivered rows are deleted. */
    char *set_failure;   /* See OutboxShape. */
    char *expired;       /* Over `e`: a marked row has outlived keep_delivered. NULL if they stay. */
} Marking;

/* Clear `marking` whatever the outcome. */
bool marking_resolve(Marking *marking, Db *db, const Mapping *mapping, GError **error);
void marking_clear(Marking *marking);
void marking_describe(const Marking *marking, const Section *section, GString *text);
