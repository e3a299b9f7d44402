#include "base/clock.h"

#include <time.h>

static Micros boot_to_wall;

static Micros read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

__attribute__((constructor)) static void anchor_clock(void)
{
    boot_to_wall = read_clock(CLOCK_REALTIME) - read_clock(CLOCK_BOOTTIME);
}

Micros clock_now(void)
{
    return read_clock(CLOCK_BOOTTIME) + boot_to_wall;
}
