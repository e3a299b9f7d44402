#include "store/outbox.h"

#include "store/adoption.h"
#include "store/schema.h"
#include "store/sql_text.h"

static const OutboxShape native_shape = {
    .table = "outboxd.outbox",
    .sequence = "outboxd.outbox_seq_seq",
    .seq = "e.seq",
    .topic = "e.topic",
    .uuid = "e.id",
    .foreign_id = "e.foreign_id",
    .key = "e.key",
    .key_is_hex = "e.key_is_hex",
    .type = "e.type",
    .payload = "e.payload",
    .payload_bytes = "e.payload_bytes",
    .headers = "coalesce(e.headers::text, e.foreign_headers)",
    .created_at = "e.created_at",
    .birth = "extract(epoch FROM e.created_at)",
    .has_unique_numbers = true,
    .next_attempt_at = "e.foreign_due_at",
    .scheduled_at = "e.foreign_due_at",
    .set_payload =
        "(payload, payload_bytes) = (SELECT as_text, CASE WHEN as_text IS NULL THEN outboxd_payload END FROM "
        "outboxd.text_or_null(CASE WHEN e.payload_bytes IS NULL THEN outboxd_payload END) AS as_text)",
    .set_headers = "headers = coalesce(e.headers, outboxd.object_or_empty(e.foreign_headers)) || outboxd_headers, "
                   "foreign_headers = NULL",
    .set_id = "id = outboxd_id, foreign_id = NULL",
};

static void define(Outbox *outbox, const char *name, const char *sql, const char *otherwise)
{
    g_hash_table_insert(outbox->fragments, (char *)name, g_strdup(sql ? sql : otherwise));
}

static void derive(Outbox *outbox, const char *name, const char *sql)
{
    g_hash_table_insert(outbox->fragments, (char *)name, sql_fill(sql, outbox->fragments, NULL));
}

/* A long id is taken to be unique. A short one, such as a serial number, may come again with its row's number. */
static void derive_identity(Outbox *outbox, const OutboxShape *shape)
{
    derive(outbox, "stored_id", !shape->uuid ? "{foreign_id}" : shape->foreign_id ? "{id}" : "{uuid}");
    derive(outbox, "content_hash",
           "hashtextextended(ROW({key}, {type}, {payload}, encode({payload_bytes}, 'hex'))::text COLLATE \"C\", 0)");
    derive(outbox, "birth_hash", shape->birth ? "((hash_numeric_extended({birth}, 0) >> 32) | 1)" : "NULL::bigint");
    derive(outbox, "fingerprint",
           shape->foreign_id ? "CASE WHEN length({foreign_id}) < 16 "
                               "THEN (coalesce({birth_hash}, 0) << 32) | ({content_hash} & 4294967295) END"
                             : "NULL::bigint");
    derive(outbox, "event_hash",
           "hashtextextended(ROW({content_hash}, {topic}, {headers}, {fingerprint})::text COLLATE \"C\", 0)");
    derive(outbox, "is_parked_row", sql_is_parked_row);
    derive(outbox, "at_addresses", sql_at_addresses);
    derive(outbox, "relations_hash",
           shape->columns ? "hash_array_extended(outboxd.family_of({outbox}), 0)"
                          : "({outbox}::regclass::oid::bigint << 32)");
}

Outbox *outbox_new(const Section *section, const OutboxShape *shape)
{
    Outbox *outbox = g_atomic_rc_box_new(Outbox);
    *outbox = (Outbox){.name = g_strdup(section ? section->name : NATIVE_OUTBOX_NAME),
                       .table = g_strdup(shape->table),
                       .section = section,
                       .has_unique_numbers = shape->has_unique_numbers,
                       .has_retry_columns = section && (shape->attempts || shape->next_attempt_at),
                       .forms = shape->forms,
                       .fragments = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
    define(outbox, "table", shape->table, NULL);
    define(outbox, "sequence", shape->sequence, NULL);
    define(outbox, "seq", shape->seq, NULL);
    define(outbox, "topic", shape->topic, NULL);
    define(outbox, "uuid", shape->uuid, "NULL::uuid");
    define(outbox, "foreign_id", shape->foreign_id, "NULL::text");
    define(outbox, "key", shape->key, "NULL::text");
    define(outbox, "key_is_hex", shape->key_is_hex, "NULL::boolean");
    define(outbox, "type", shape->type, "NULL::text");
    define(outbox, "payload", shape->payload, "NULL::text");
    define(outbox, "payload_bytes", shape->payload_bytes, "NULL::bytea");
    define(outbox, "headers", shape->headers, "NULL::text");
    define(outbox, "created_at", shape->created_at, "NULL::timestamptz");
    define(outbox, "next_attempt_at", shape->next_attempt_at, "NULL::timestamptz");
    define(outbox, "scheduled_at", shape->scheduled_at, "NULL::timestamptz");
    define(outbox, "attempts", shape->attempts, "NULL::integer");
    define(outbox, "pending", shape->pending, "true");
    define(outbox, "set_published", shape->set_published, NULL);
    define(outbox, "set_failure", shape->set_failure, NULL);
    define(outbox, "set_payload", shape->set_payload, NULL);
    define(outbox, "set_headers", shape->set_headers, NULL);
    define(outbox, "set_id", shape->set_id, NULL);
    define(outbox, "birth", shape->birth, NULL);
    define(outbox, "columns", shape->columns, NULL);
    define(outbox, "expired", shape->expired, NULL);
    define(outbox, "set_number", shape->set_number, NULL);
    define(outbox, "schema", shape->schema, "outboxd");
    define(outbox, "description", shape->description, "");

    g_hash_table_insert(outbox->fragments, "outbox", sql_quote(shape->table));
    g_hash_table_insert(outbox->fragments, "sequence_name", sql_quote(shape->sequence));
    derive(outbox, "id", "coalesce({foreign_id}, {uuid}::text, '')");
    derive(outbox, "lane", "(coalesce(hashtext({key} COLLATE \"C\"), {seq}) & 63)::integer");
    derive(outbox, "numbered", shape->set_number ? "({seq} <> 0)" : "true");
    derive(outbox, "row", sql_row);
    derive(outbox, "wait",
           "(extract(epoch FROM least({next_attempt_at}, now() + interval '100 years') - now()) * 1e6)::bigint");
    derive(outbox, "stays_pending", shape->set_published ? "{pending}" : "false");
    derive_identity(outbox, shape);
    derive(outbox, "remove", shape->set_published ? "UPDATE {table} e SET {set_published}" : "DELETE FROM {table} e");
    derive(outbox, "record_failure", shape->set_failure ? sql_record_failure : "");
    return outbox;
}

static void outbox_clear(void *data)
{
    Outbox *outbox = data;
    g_free(outbox->name);
    g_free(outbox->table);
    g_hash_table_unref(outbox->fragments);
}

Outbox *outbox_ref(Outbox *outbox)
{
    return g_atomic_rc_box_acquire(outbox);
}

void outbox_unref(Outbox *outbox)
{
    g_atomic_rc_box_release_full(outbox, outbox_clear);
}

const char *outbox_fragment(const Outbox *outbox, const char *name)
{
    return g_hash_table_lookup(outbox->fragments, name);
}

void outbox_describe(const Outbox *outbox, GString *text)
{
    g_string_append(text, outbox_fragment(outbox, "description"));
}

bool outbox_equal(const Outbox *outbox, const Outbox *other)
{
    GHashTableIter fragments;
    g_hash_table_iter_init(&fragments, outbox->fragments);
    for (void *name, *sql; g_hash_table_iter_next(&fragments, &name, &sql);) {
        if (!g_str_equal(name, "description") && g_strcmp0(sql, outbox_fragment(other, name)) != 0)
            return false;
    }
    return outbox->layout.essentials == other->layout.essentials && column_forms_equal(outbox->forms, other->forms);
}

bool outbox_fail(const Outbox *outbox, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail(error, ERROR_TABLE, "[outbox %s]: %s", outbox->name, message);
}

bool outbox_explain_failure(const Outbox *outbox, GError **error)
{
    if (!outbox->section || !error || !error_is(*error, ERROR_SCHEMA))
        return false;
    g_autoptr(GError) cause = g_steal_pointer(error);
    return outbox_fail(outbox, error, "%s may have been changed by a migration: %s", outbox->table, cause->message);
}

GPtrArray *outboxes_new(const GPtrArray *adoptions)
{
    GPtrArray *outboxes = g_ptr_array_new_with_free_func((GDestroyNotify)outbox_unref);
    g_ptr_array_add(outboxes, outbox_new(NULL, &native_shape));
    for (unsigned i = 0; i < adoptions->len; i++)
        g_ptr_array_add(outboxes, adoption_outbox(adoptions->pdata[i]));
    return outboxes;
}

GPtrArray *outboxes_resolve(Db *db, const Config *config, GError **error)
{
    g_autoptr(GPtrArray) adoptions = schema_check(db, error) ? adoptions_resolve(db, config, error) : NULL;
    for (unsigned i = 0; adoptions && i < adoptions->len; i++) {
        if (!adoption_check_prepared(adoptions->pdata[i], error))
            return NULL;
    }
    return adoptions ? outboxes_new(adoptions) : NULL;
}
