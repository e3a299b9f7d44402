/* What a status means: why anything is stuck, and what to do about it. */
#pragma once

#include "store/desk.h"

/* Adds to a status "problems", a list of {"kind", "needs_person", "what", "remedy"}, and "needs_person". */
void diagnose(const Desk *desk, json_t *status);
