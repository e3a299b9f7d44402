/* The decoder of COPY's rows: safe on any bytes, and an event's text always ends where its size says. */
#include "store/rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Policy policy = {.timeout = SECOND};
    g_autoptr(GString) message = g_string_new_len((const char *)data, (gssize)size);
    RowDecoder decoder;
    row_decoder_init(&decoder, &policy, SECOND);
    decoder.started = size % 4 != 0;
    Event *event;
    if (row_decode(&decoder, message->str, size, &event) && event) {
        outboxd_bytes payload = event->view.payload;
        g_assert_true(!payload.data || payload.data[payload.size] == '\0');
        g_assert_true(*event->view.id || event->defect);
        event_free(event);
    }
    row_decoder_fini(&decoder);
    return 0;
}
