#pragma once

#include <stdint.h>

/* Keys hash into 64 lanes, which relays lease. A set of them, one bit each. */
typedef uint64_t Lanes;

enum {
    LANE_COUNT = 64
};
#define ALL_LANES UINT64_MAX

static inline int lanes_count(Lanes lanes)
{
    return __builtin_popcountll(lanes);
}
