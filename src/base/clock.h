#pragma once

#include <stdint.h>

typedef int64_t Micros;

#define MILLISECOND ((Micros)1000)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

/* Never jumps, and keeps counting through a suspend. It starts at the wall clock's time. */
Micros clock_now(void);
