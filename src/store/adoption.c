#include "store/adoption.h"

#include "store/sql_text.h"
#include "store/user_sql.h"

enum {
    LONGEST_IDENTIFIER = 63,
    HASH_CHARACTERS = 9
};

#define ORDER_NAMES "seq sequence sequencenumber position offset"

static const ColumnRole order_role = {"order_column", COLUMN_INTEGER, "smallint, integer or bigint", {NULL}};

char *adoption_object_name(const char *bare_table, const char *suffix)
{
    g_autoptr(GString) name = g_string_new(bare_table);
    size_t room = LONGEST_IDENTIFIER - strlen(suffix);
    if (name->len > room) {
        g_string_truncate(name, g_utf8_find_prev_char(name->str, name->str + room - HASH_CHARACTERS + 1) - name->str);
        g_string_append_printf(name, "_%08x", g_str_hash(bare_table));
    }
    return sql_quote_name(g_string_append(name, suffix)->str);
}

static bool can_order(const TableColumn *column)
{
    return column->kind == COLUMN_INTEGER && column->not_null && column->sequence_rises;
}

/* A serial column that is neither unique nor named like a position may be a reference that inserts fill in. */
static const TableColumn *find_own_order(const Mapping *mapping)
{
    const GPtrArray *columns = mapping->table->columns;
    for (unsigned i = 0; i < columns->len; i++) {
        const TableColumn *column = columns->pdata[i];
        if (can_order(column) && (column->unique || column == mapping->id || column_is_named(column, ORDER_NAMES)))
            return column;
    }
    return NULL;
}

/* A table that this one has replaced may have taken the usual name along. */
static char *name_new_sequence(Db *db, const Table *table, GError **error)
{
    for (int number = 1;; number++) {
        g_autofree char *suffix =
            number == 1 ? g_strdup("_" ADDED_COLUMN) : g_strdup_printf("_" ADDED_COLUMN "%d", number);
        g_autofree char *name = adoption_object_name(table->bare_name, suffix);
        g_autofree char *qualified = g_strdup_printf("%s.%s", table->schema, name);
        g_autoptr(PGresult) taken =
            db_query(db, "SELECT WHERE to_regclass($1) IS NOT NULL", TEXT_PARAMS(qualified), error);
        if (!taken || PQntuples(taken) == 0)
            return taken ? g_steal_pointer(&qualified) : NULL;
    }
}

static bool resolve_order(Adoption *adoption, Db *db, GError **error)
{
    const Table *table = adoption->mapping->table;
    const TableColumn *added = table_column(table, ADDED_COLUMN), *column = added;
    const char *named = section_text(table->section, order_role.key);
    if (named && *named && !g_str_equal(named, ADDED_COLUMN)) {
        g_autoptr(GError) cause = NULL;
        if (!table_find_column(table, &order_role, &column, &cause) || !can_order(column))
            return section_fail(table->section, order_role.key, error,
                                "%s has no NOT NULL integer column %s that the insert draws from a sequence with "
                                "INCREMENT 1, CACHE 1 and NO CYCLE, and nothing else can order events; remove this "
                                "line, and `outboxd init` adds such a column",
                                table->name, named);
    } else if (!added && !named) {
        column = find_own_order(adoption->mapping);
    }
    if (column && !can_order(column))
        return fail(error, ERROR_SCHEMA,
                    "the column " ADDED_COLUMN
                    " of %s is no longer drawn from its sequence as `init` made it; drop the "
                    "column, then run `outboxd init`",
                    table->name);
    adoption->order_is_ours = !column || column == added;
    adoption->has_order_column = column != NULL;
    adoption->order_is_unique = column && column->unique;
    adoption->order_column = g_strdup(adoption->order_is_ours ? ADDED_COLUMN : column->quoted);
    adoption->sequence = column ? g_strdup(column->sequence) : name_new_sequence(db, table, error);
    return adoption->sequence != NULL;
}

static bool resolve_assignments(Adoption *adoption, Db *db, GError **error)
{
    const Marking *marking = &adoption->marking;
    adoption->set_published = marking->is_users_own && marking->set_published
                                  ? user_sql_assignments(db, adoption->mapping->table, marking->set_published, error)
                                  : g_strdup(marking->set_published);
    return adoption->set_published || !marking->set_published;
}

static bool find_index(Adoption *adoption, Db *db, GError **error)
{
    const Table *table = adoption->mapping->table;
    g_autoptr(PGresult) indexes =
        db_query(db, sql_adopted_order_indexes, TEXT_PARAMS(table->name, adoption->order_column), error);
    for (int row = 0; indexes && row < PQntuples(indexes) && !adoption->has_index; row++) {
        const char *predicate = result_text(indexes, row, 0);
        g_autofree char *covers = predicate ? user_sql_condition(db, table, NULL, predicate, error) : NULL;
        if (predicate && !covers)
            return false;
        adoption->has_index = g_strcmp0(covers, adoption->marking.pending) == 0;
    }
    return indexes != NULL;
}

static void adoption_free(void *data)
{
    Adoption *adoption = data;
    marking_clear(&adoption->marking);
    mapping_free(adoption->mapping);
    g_free(adoption->order_column);
    g_free(adoption->sequence);
    g_free(adoption->set_published);
    g_free(adoption);
}

GPtrArray *adoptions_resolve(Db *db, const Config *config, GError **error)
{
    g_autoptr(GPtrArray) adoptions = g_ptr_array_new_with_free_func(adoption_free);
    for (unsigned i = 0; i < config->outboxes->len; i++) {
        if (outbox_is_captured(config->outboxes->pdata[i]))
            continue;
        Mapping *mapping = mapping_resolve(db, config, config->outboxes->pdata[i], error);
        if (!mapping)
            return NULL;
        Adoption *adoption = g_new0(Adoption, 1);
        adoption->mapping = mapping;
        g_ptr_array_add(adoptions, adoption);
        if (!resolve_order(adoption, db, error) || !marking_resolve(&adoption->marking, db, mapping, error) ||
            !resolve_assignments(adoption, db, error) || !find_index(adoption, db, error))
            return NULL;
    }
    return g_steal_pointer(&adoptions);
}

bool adoptions_rehearse(Db *db, const GPtrArray *adoptions, GError **error)
{
    for (unsigned i = 0; i < adoptions->len; i++) {
        const Adoption *adoption = adoptions->pdata[i];
        const Marking *marking = &adoption->marking;
        if (marking->is_users_own &&
            !user_sql_rehearse(db, adoption->mapping->table, marking->pending, adoption->set_published, error))
            return false;
    }
    return true;
}

bool adoption_check_prepared(const Adoption *adoption, GError **error)
{
    const Table *table = adoption->mapping->table;
    if (!adoption->has_order_column)
        return fail(error, ERROR_SCHEMA,
                    "[outbox %s]: %s has no column " ADDED_COLUMN " to order its events; run `outboxd init`",
                    table->section->name, table->name);
    return adoption->has_index ||
           fail(error, ERROR_SCHEMA,
                "[outbox %s]: %s has no valid index on %s for its pending rows; run `outboxd init`",
                table->section->name, table->name, adoption->order_column);
}

static char *describe(const Adoption *adoption)
{
    const Mapping *mapping = adoption->mapping;
    GString *text = g_string_new(NULL);
    g_string_printf(text, "[outbox %s] polls %s\n", mapping->table->section->name, mapping->table->name);
    mapping_describe(mapping, text);
    marking_describe(&adoption->marking, mapping->table->section, text);
    if (!mapping->key)
        g_string_append(text, "order: none is promised\n");
    else
        g_string_append_printf(text, "order: each %s's events as they were written, by %s\n", mapping->key->name,
                               adoption->order_column);
    if (mapping->key && adoption->order_is_ours)
        g_string_append_printf(text, "order of rows older than " ADDED_COLUMN ": first, by %s\n",
                               mapping->created_at ? mapping->created_at->name : "transaction id");
    return g_string_free(text, false);
}

/* `sql`, in which {c} is the column, or NULL without one. The result lives as long as `texts`. */
static const char *over(GPtrArray *texts, const TableColumn *column, const char *sql)
{
    if (!column)
        return NULL;
    g_ptr_array_add(texts, sql_fill(sql, NULL, "c", column->quoted, "type", column->type, NULL));
    return texts->pdata[texts->len - 1];
}

/* A cast to varchar(n) would cut the text short, where an assignment refuses it. */
static const char *payload_correction(const TableColumn *payload)
{
    if (payload->kind == COLUMN_BYTES)
        return "{c} = outboxd_payload";
    return payload->kind == COLUMN_TEXT ? "{c} = convert_from(outboxd_payload, 'UTF8')"
                                        : "{c} = convert_from(outboxd_payload, 'UTF8')::{type}";
}

/* An array of the names of the columns that any of the outbox's expressions mentions. */
static char *list_essential_columns(const Adoption *adoption)
{
    const Mapping *mapping = adoption->mapping;
    const Marking *marking = &adoption->marking;
    const char *const others[] = {marking->pending, marking->set_published, marking->set_failure, marking->expired,
                                  adoption->order_column};
    GString *sql = g_string_new("ARRAY[");
    for (unsigned i = 0; i < mapping->table->columns->len; i++) {
        const TableColumn *column = mapping->table->columns->pdata[i];
        bool is_essential = g_ptr_array_find(mapping->used, column, NULL);
        for (size_t j = 0; j < G_N_ELEMENTS(others) && !is_essential; j++)
            is_essential = others[j] && user_sql_mentions(others[j], column);
        g_autofree char *name = sql_quote(column->name);
        if (is_essential)
            g_string_append_printf(sql, "%s, ", name);
    }
    return g_string_free(g_string_append(sql, "NULL]::name[]"), false);
}

static const TableColumn *find_birth(const Mapping *mapping)
{
    const TableColumn *column = mapping->created_at;
    return column && column->kind == COLUMN_TIME && !strstr(column->type, "(0)") ? column : NULL;
}

Outbox *adoption_outbox(const Adoption *adoption)
{
    const Mapping *mapping = adoption->mapping;
    const Marking *marking = &adoption->marking;
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *seq = g_strconcat("e.", adoption->order_column, NULL);
    g_autofree char *description = describe(adoption);
    g_autofree char *columns = list_essential_columns(adoption);
    OutboxShape shape = {
        .columns = columns,
        .has_unique_numbers = adoption->order_is_unique,
        .birth = over(texts, find_birth(mapping), "extract(epoch FROM e.{c})"),
        .table = mapping->table->name,
        .schema = mapping->table->schema,
        .description = description,
        .forms = mapping_forms(mapping),
        .sequence = adoption->sequence,
        .seq = seq,
        .topic = mapping->sql.topic,
        .uuid = mapping->sql.uuid,
        .foreign_id = mapping->sql.foreign_id,
        .key = mapping->sql.key,
        .key_is_hex = mapping->sql.key_is_hex,
        .type = mapping->sql.type,
        .payload = mapping->sql.payload,
        .payload_bytes = mapping->sql.payload_bytes,
        .headers = mapping->sql.headers,
        .created_at = mapping->sql.created_at,
        .next_attempt_at = mapping->sql.due_at,
        .scheduled_at = mapping->sql.scheduled_at,
        .attempts = over(texts, marking->attempts, "least(greatest(e.{c}, 0), 2147483647)::integer"),
        .pending = marking->pending,
        .set_published = adoption->set_published,
        .set_failure = marking->set_failure,
        .set_payload = over(texts, mapping->payload, payload_correction(mapping->payload)),
        .set_headers = over(texts, mapping->headers, "{c} = outboxd.object_or_empty(e.{c}::text) || outboxd_headers"),
        .set_id = over(texts, mapping->id->kind & (COLUMN_UUID | COLUMN_TEXT) ? mapping->id : NULL, "{c} = outboxd_id"),
        .expired = marking->expired,
        .set_number = adoption->order_is_ours ? ADDED_COLUMN " = DEFAULT" : NULL,
    };
    return outbox_new(mapping->table->section, &shape);
}
