#include "base/hash.h"

#include <endian.h>
#include <string.h>

enum {
    WORD = sizeof(uint64_t),
    BLOCK = 4 * WORD
};

static uint64_t mix(uint64_t hash, uint64_t word)
{
    uint64_t product = (hash ^ word) * 0x9E3779B97F4A7C15;
    product = (product ^ product >> 32) * 0xD6E8FEB86659FD93;
    return product ^ product >> 32;
}

static uint64_t word_at(const char *bytes, size_t index)
{
    uint64_t word;
    memcpy(&word, bytes + index * WORD, WORD);
    return le64toh(word);
}

uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size)
{
    hash = mix(hash, bytes ? size + 2 : 1);
    if (!bytes)
        return hash;
    if (size >= BLOCK) {
        uint64_t second = 1, third = 2, fourth = 3; /* The processor works on all four at once. */
        for (; size >= BLOCK; size -= BLOCK, bytes += BLOCK) {
            hash = mix(hash, word_at(bytes, 0));
            second = mix(second, word_at(bytes, 1));
            third = mix(third, word_at(bytes, 2));
            fourth = mix(fourth, word_at(bytes, 3));
        }
        hash = mix(mix(mix(mix(hash, 0), second), third), fourth);
    }
    for (; size >= WORD; size -= WORD, bytes += WORD)
        hash = mix(hash, word_at(bytes, 0));
    uint64_t rest = 0;
    while (size > 0)
        rest = rest << 8 | (uint8_t)bytes[--size];
    return mix(hash, rest);
}
