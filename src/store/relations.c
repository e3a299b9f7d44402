#include "store/relations.h"

#include "store/sql_text.h"

struct Relations {
    const Table *table;
    GHashTable *descriptions; /* GBytes by id; NULL until the server has described it. */
    PgoutputMessage parsed;
};

Relations *relations_new(const Table *table)
{
    Relations *relations = g_new0(Relations, 1);
    relations->table = table;
    relations->descriptions = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    return relations;
}

void relations_free(Relations *relations)
{
    g_hash_table_unref(relations->descriptions);
    g_free(relations);
}

void relations_add(Relations *relations, uint32_t id)
{
    g_hash_table_insert(relations->descriptions, GUINT_TO_POINTER(id), NULL);
}

static bool has_name_of(const PgoutputMessage *description, const Table *table)
{
    g_autofree char *quoted = sql_quote_name(description->schema);
    return g_str_equal(description->table, table->bare_name) &&
           (g_str_equal(description->schema, table->schema) || g_str_equal(quoted, table->schema));
}

bool relations_note(Relations *relations, const PgoutputMessage *description, outboxd_bytes bytes)
{
    void *key = GUINT_TO_POINTER(description->relation);
    if (!g_hash_table_contains(relations->descriptions, key) && !has_name_of(description, relations->table))
        return false;
    g_hash_table_insert(relations->descriptions, key, g_bytes_new(bytes.data, bytes.size));
    return true;
}

const PgoutputMessage *relations_find(Relations *relations, uint32_t id)
{
    GBytes *kept = g_hash_table_lookup(relations->descriptions, GUINT_TO_POINTER(id));
    if (!kept)
        return NULL;
    pgoutput_parse(g_bytes_get_data(kept, NULL), g_bytes_get_size(kept), &relations->parsed);
    return &relations->parsed;
}
