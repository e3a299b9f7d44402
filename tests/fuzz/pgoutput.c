/* The replication stream's parser: safe on any bytes, and what it accepts lies within them and is whole. */
#include "store/pgoutput.h"

static void assert_within(outboxd_bytes part, const char *bytes, size_t size)
{
    g_assert_true(part.data >= bytes && part.size <= size && part.data <= bytes + size - part.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static PgoutputMessage message;
    const char *bytes = (const char *)data;
    if (!pgoutput_parse(bytes, size, &message))
        return 0;
    g_assert_cmpuint(message.column_count, <=, PGOUTPUT_MOST_COLUMNS);
    if (message.kind == PGOUTPUT_RELATION || message.kind == PGOUTPUT_TYPE) {
        const char *name = message.kind == PGOUTPUT_TYPE ? message.base_type : message.table;
        assert_within((outboxd_bytes){message.schema, strlen(message.schema)}, bytes, size);
        assert_within((outboxd_bytes){name, strlen(name)}, bytes, size);
    }
    for (unsigned i = 0; i < message.column_count; i++) {
        if (message.kind == PGOUTPUT_RELATION)
            g_assert_cmpuint(strlen(message.columns[i].data), ==, message.columns[i].size);
        if (message.columns[i].data)
            assert_within(message.columns[i], bytes, size);
    }
    if (message.kind != PGOUTPUT_OTHER)
        g_assert_false(pgoutput_parse(bytes, size - 1, &message));
    return 0;
}
