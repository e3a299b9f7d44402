/* Turns the messages of a binary COPY into events. */
#pragma once

#include "core/event.h"
#include "core/policy.h"

typedef struct {
    const Policy *policy;
    Micros now;
    bool started; /* The stream's header is behind us. */
    GString *text, *header_types;
    GArray *headers;
} RowDecoder;

void row_decoder_init(RowDecoder *decoder, const Policy *policy, Micros now);
void row_decoder_fini(RowDecoder *decoder);

/* `message` has a NUL after its end, and is overwritten. False if it is malformed; `*event` is NULL for the trailer. */
bool row_decode(RowDecoder *decoder, char *message, size_t size, Event **event);
