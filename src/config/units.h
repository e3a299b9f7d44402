/* Quantities as people write them. Each parser returns false for anything else, negative numbers included. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What "forever" stands for: a century, so that it still fits every kind of timestamp. */
#define FOREVER_MS (36500LL * 24 * 3600 * 1000)

bool units_parse_number(const char *text, double *number);       /* 0.2 */
bool units_parse_duration(const char *text, int64_t *time_ms);   /* 250ms, 1.5s, 5min, 24h, 90d, 0, forever */
bool units_parse_size(const char *text, int64_t *bytes);         /* 512, 64KB, 32MB, 1GiB */
bool units_parse_rate(const char *text, double *count_a_second); /* 10/s, 300/min, 10/10s */
