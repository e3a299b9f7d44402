#pragma once

#include "cli/plugin_test_rig.h"

typedef struct {
    const char *title;
    void (*run)(Rig *rig); /* Ends with rig_conclude or rig_fail. */
} Check;

/* Ends with a NULL title. */
extern const Check plugin_checks[];
