/* The chores of adopted tables: numbering old rows that were set back to pending, and deleting expired ones. */
#pragma once

#include "daemon/pipeline.h"

/* Adds a part for each chore that the pipeline's outboxes need. */
void upkeep_start(Pipeline *pipeline);
