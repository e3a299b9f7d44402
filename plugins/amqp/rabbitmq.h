/* rabbitmq-c, whose headers moved in 0.12, and what every user of its byte strings needs. */
#pragma once

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/ssl_socket.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#endif

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum {
    SHORT_STRING_MAX = 255
};

static inline bool bytes_equal(amqp_bytes_t bytes, const char *text)
{
    return bytes.len == strlen(text) && (bytes.len == 0 || memcmp(bytes.bytes, text, bytes.len) == 0);
}

/* A copy to g_free(), with whatever is not UTF-8 replaced. */
static inline char *bytes_to_text(amqp_bytes_t bytes)
{
    return bytes.len ? g_utf8_make_valid(bytes.bytes, (gssize)bytes.len) : g_strdup("");
}

static inline bool field_is_string(const amqp_field_value_t *field)
{
    return field->kind == AMQP_FIELD_KIND_UTF8 || field->kind == AMQP_FIELD_KIND_BYTES;
}

/* A void field if the table has no such entry. */
static inline amqp_field_value_t table_find(amqp_table_t table, const char *name)
{
    for (int i = 0; *name && i < table.num_entries; i++) {
        if (bytes_equal(table.entries[i].key, name))
            return table.entries[i].value;
    }
    return (amqp_field_value_t){.kind = AMQP_FIELD_KIND_VOID};
}
