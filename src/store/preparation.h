/* What `init` does to an adopted table while the application keeps writing to it. Every step can be repeated. */
#pragma once

#include "store/adoption.h"

typedef struct {
    GString *notice;  /* For people: what will be altered, and what that may break. */
    GPtrArray *steps; /* Statements, each to be run outside any transaction. None if all is prepared. */
} Preparation;

Preparation *preparation_plan(Db *db, const GPtrArray *adoptions, GError **error);
void preparation_free(Preparation *preparation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Preparation, preparation_free)
