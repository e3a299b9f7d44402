#include "store/preparation.h"

#include "store/sql_text.h"
#include "store/user_sql.h"

static void add_block(Preparation *preparation, char *body)
{
    g_ptr_array_add(preparation->steps, sql_do_block(body));
    g_free(body);
}

static void plan_column(Preparation *preparation, const Table *table, const Outbox *outbox)
{
    g_string_append(
        preparation->notice,
        "  It adds the column " ADDED_COLUMN " (bigint), because no column tells in what order rows were "
        "written.\n"
        "  The table is not rewritten, and inserts need no new grant. A new column breaks:\n"
        "  - COPY without a column list, and INSERT ... SELECT * into or out of this table\n"
        "  - prepared statements with SELECT * or RETURNING *, until they are prepared again\n"
        "  - logical replication to a subscriber whose table lacks the column\n"
        "  A tool that makes tables match a model, such as Prisma, drops the column unless it is told of it.\n");
    if (table->has_children)
        g_string_append(preparation->notice, "  It lets every role draw numbers from the column's sequence.\n");
    g_autofree char *statements =
        sql_fill(table->has_children ? sql_adopted_add_default : sql_adopted_add_identity, outbox->fragments, NULL);
    add_block(preparation, sql_fill(sql_adopted_add_order_column, outbox->fragments, "statements", statements, NULL));
}

static void plan_numbers(Preparation *preparation, const Mapping *mapping, const Outbox *outbox)
{
    g_string_append(preparation->notice, "  It numbers the rows that are pending, so that they are delivered first.\n");
    g_autoptr(GString) newest_first = g_string_new(NULL);
    if (mapping->created_at)
        g_string_append_printf(newest_first, "e.%s DESC NULLS LAST, ", mapping->created_at->quoted);
    if (mapping->created_at && mapping->id->kind == COLUMN_INTEGER)
        g_string_append_printf(newest_first, "e.%s DESC, ", mapping->id->quoted);
    add_block(preparation,
              sql_fill(sql_adopted_number_backlog, outbox->fragments, "newest_first", newest_first->str, NULL));
}

/* A build that failed leaves an invalid index behind. */
static bool plan_one_index(Preparation *preparation, Db *db, const PGresult *family, int row, const char *suffix,
                           const char *definition, GError **error)
{
    g_autofree char *name = adoption_object_name(result_text(family, row, 2), suffix);
    g_autofree char *qualified = g_strdup_printf("%s.%s", result_text(family, row, 1), name);
    g_autoptr(PGresult) invalid =
        db_query(db, "SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND NOT indisvalid",
                 TEXT_PARAMS(qualified), error);
    if (!invalid)
        return false;
    if (PQntuples(invalid))
        g_ptr_array_add(preparation->steps, g_strconcat("DROP INDEX CONCURRENTLY IF EXISTS ", qualified, NULL));
    g_ptr_array_add(preparation->steps, g_strdup_printf("CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON %s %s", name,
                                                        result_text(family, row, 0), definition));
    return true;
}

static char *define_index(const Adoption *adoption, const char *predicate)
{
    return g_strdup_printf("(%s)%s%s", adoption->order_column, predicate ? " WHERE " : "", predicate ? predicate : "");
}

/* The end of the index's name. Another pending_when needs another index, and so another name. So does a table that has
 * replaced another, which took its index along, and one whose index no longer fits since a column changed its type. */
static char *name_index(Db *db, const Table *table, const char *definition, GError **error)
{
    for (unsigned hash = g_str_hash(definition);; hash++) {
        g_autofree char *suffix = g_strdup_printf("_outboxd_%08x", hash);
        g_autofree char *name = adoption_object_name(table->bare_name, suffix);
        g_autofree char *qualified = g_strdup_printf("%s.%s", table->schema, name);
        g_autoptr(PGresult) taken = db_query(
            db, "SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND (indisvalid OR indrelid <> $2::regclass)",
            TEXT_PARAMS(qualified, table->name), error);
        if (!taken || PQntuples(taken) == 0)
            return taken ? g_steal_pointer(&suffix) : NULL;
    }
}

static bool plan_indexes(Preparation *preparation, Db *db, const Adoption *adoption, const Outbox *outbox,
                         GError **error)
{
    const Table *table = adoption->mapping->table;
    const char *pending = adoption->marking.pending;
    g_autofree char *predicate = pending ? user_sql_predicate(db, table, pending, error) : NULL;
    if (pending && !predicate)
        return false;
    g_autofree char *definition = define_index(adoption, predicate),
                    *as_written = define_index(adoption, adoption->marking.predicate);
    g_autofree char *suffix = name_index(db, table, as_written, error);
    if (!suffix)
        return false;
    g_string_append_printf(preparation->notice,
                           "  It builds an index on %s. Writes go on meanwhile; the build waits for older "
                           "transactions to end.\n",
                           as_written);
    g_autoptr(PGresult) family = db_query(db, sql_adopted_family, TEXT_PARAMS(table->name), error);
    for (int row = 0; family && row < PQntuples(family); row++) {
        if (!plan_one_index(preparation, db, family, row, suffix, definition, error))
            return false;
    }
    g_autofree char *name = adoption_object_name(table->bare_name, suffix);
    if (table->partitioned)
        add_block(preparation,
                  sql_fill(sql_adopted_index_parent, outbox->fragments, "index", name, "definition", definition, NULL));
    return family != NULL;
}

Preparation *preparation_plan(Db *db, const GPtrArray *adoptions, GError **error)
{
    g_autoptr(Preparation) preparation = g_new(Preparation, 1);
    *preparation = (Preparation){g_string_new(NULL), g_ptr_array_new_with_free_func(g_free)};
    for (unsigned i = 0; i < adoptions->len; i++) {
        const Adoption *adoption = adoptions->pdata[i];
        const Table *table = adoption->mapping->table;
        if (adoption->has_index)
            continue;
        g_autoptr(Outbox) outbox = adoption_outbox(adoption);
        g_string_append_printf(preparation->notice, "[outbox %s]: init alters the table %s.\n", table->section->name,
                               table->name);
        if (!adoption->has_order_column)
            plan_column(preparation, table, outbox);
        if (adoption->order_is_ours)
            plan_numbers(preparation, adoption->mapping, outbox);
        if (!plan_indexes(preparation, db, adoption, outbox, error))
            return NULL;
        if (!adoption->marking.set_published)
            g_string_append(preparation->notice,
                            "  The table has no published column: a relay deletes what it delivers.\n");
    }
    return g_steal_pointer(&preparation);
}

void preparation_free(Preparation *preparation)
{
    g_string_free(preparation->notice, true);
    g_ptr_array_unref(preparation->steps);
    g_free(preparation);
}
