/* A quick hash that notices changes; it does not resist an attacker. GLib's hashes have only 32 bits, and its checksums
 * would take longer than all else that is done to an event. Results are stored, so they must never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Goes on from `hash`. NULL differs from no bytes. */
uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size);
