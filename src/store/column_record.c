/* A record is a JSON object such as
 *
 *     {"table": "16390/16452", "zone": "UTC", "columns": {"id": 1, "aggregate_id": 2, "entity": 2},
 *      "roles": {"key_column": {"name": "entity", "number": 2, "named": false, "former": ["aggregate_id"]}}}
 *
 * A rename keeps a column's number, so the number proves one. But numbers mean nothing in a table that was recreated or
 * restored from a dump, which is why the record says whose they are. */
#include "store/column_record.h"

#include "base/json.h"
#include "store/sql_text.h"

struct ColumnRecord {
    const Table *table;
    json_t *stored; /* NULL if there is none. */
    json_t *present;
    bool numbers_hold;
    bool is_unrelated; /* The table has little but its name in common with the recorded one. */
};

/* `init` resolves a mapping before it creates or upgrades the schema. */
static bool read_stored(ColumnRecord *record, Db *db, GError **error)
{
    const Table *table = record->table;
    g_autoptr(PGresult) place = db_query(db, sql_adopted_record_place, NULL, error);
    if (!place || !PQntuples(place))
        return place != NULL;
    json_object_set_new(record->present, "table", json_sprintf("%s/%u", result_text(place, 0, 0), table->oid));
    g_autoptr(PGresult) row =
        db_query(db, sql_adopted_record_read, TEXT_PARAMS(table->name, member_text(record->present, "table")), error);
    if (row && PQntuples(row))
        record->stored = json_loads(PQgetvalue(row, 0, 0), 0, NULL);
    return row != NULL;
}

static bool lacks_most_columns(const ColumnRecord *record)
{
    int balance = 0;
    const char *key;
    json_t *entry;
    json_object_foreach (json_object_get(record->stored, "roles"), key, entry) {
        if (member_text(entry, "name"))
            balance += table_column(record->table, member_text(entry, "name")) ? 1 : -1;
    }
    return balance < 0;
}

ColumnRecord *column_record_read(Db *db, const Table *table, GError **error)
{
    ColumnRecord *record = g_new(ColumnRecord, 1);
    *record = (ColumnRecord){.table = table, .present = json_pack("{s{}s{}}", "columns", "roles")};
    if (!read_stored(record, db, error)) {
        column_record_free(record);
        return NULL;
    }
    record->numbers_hold =
        json_equal(json_object_get(record->stored, "table"), json_object_get(record->present, "table"));
    record->is_unrelated = !record->numbers_hold && lacks_most_columns(record);
    json_t *columns = json_object_get(record->present, "columns");
    if (record->numbers_hold)
        json_object_update(columns, json_object_get(record->stored, "columns"));
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        json_object_set_new(columns, column->name, json_integer(column->number));
    }
    return record;
}

bool column_record_write(const ColumnRecord *record, Db *db, GError **error)
{
    char *text = json_dumps(record->present, JSON_COMPACT);
    bool written = db_execute(db, sql_adopted_record_write, TEXT_PARAMS(record->table->name, text), error);
    free(text);
    return written;
}

void column_record_free(ColumnRecord *record)
{
    json_decref(record->stored);
    json_decref(record->present);
    g_free(record);
}

static json_t *entry_of(const json_t *record, const ColumnRole *role)
{
    return json_object_get(json_object_get(record, "roles"), role->key);
}

/* The recorded column as it is today, or NULL. */
static const TableColumn *find_again(const ColumnRecord *record, const json_t *entry)
{
    const char *name = member_text(entry, "name");
    if (!name)
        return NULL;
    return record->numbers_hold ? table_column_numbered(record->table, (int)member_count(entry, "number"))
                                : table_column(record->table, name);
}

static bool is_new(const ColumnRecord *record, const TableColumn *column)
{
    json_int_t number = member_count(json_object_get(record->stored, "columns"), column->name);
    return record->numbers_hold ? number != column->number : number == 0;
}

static char *line_for(const RoleTerms *terms, const char *name)
{
    return terms->line ? sql_fill(terms->line, NULL, "c", name, NULL)
                       : g_strdup_printf("%s = %s", terms->role->key, name);
}

/* Takes `change`. Offers the line for `first`, and that for `second` or else for no column. Always returns false. */
static bool refuse(const ColumnRecord *record, const RoleTerms *terms, char *change, const TableColumn *first,
                   const TableColumn *second, GError **error)
{
    g_autofree char *one = line_for(terms, first ? first->name : "COLUMN");
    g_autofree char *other = second ? line_for(terms, second->name) : g_strdup(terms->without);
    g_autofree char *alternative =
        other ? g_strconcat(" or `", other, "`", second ? NULL : terms->if_without, NULL) : g_strdup("");
    fail(error, ERROR_SCHEMA, "[outbox %s]: %s has changed since it was last relayed: %s; add the line `%s`%s",
         record->table->section->name, record->table->name, change, one, alternative);
    g_free(change);
    return false;
}

static bool review_lost(const ColumnRecord *record, const RoleTerms *terms, const char *name, const TableColumn *found,
                        GError **error)
{
    /* The WAL holds each row as it was written, so there the successor is asked only for rows that lack the old one. */
    if (found && is_new(record, found) && outbox_is_captured(record->table->section))
        return true;
    bool was_replaced = table_column(record->table, name) != NULL;
    /* That is how a type is changed without a long lock. But a new mark may be empty in rows that were delivered. */
    if (found && g_str_equal(found->name, name) && !g_str_equal(terms->role->key, "published_column"))
        return true;
    char *change = g_strdup_printf("%s, which was its %s, %s", name, terms->role->key,
                                   was_replaced ? "was dropped and another column has its name" : "is gone");
    return refuse(record, terms, change, found, NULL, error);
}

static bool review_found(const ColumnRecord *record, const RoleTerms *terms, const json_t *entry,
                         const TableColumn **column, GError **error)
{
    const char *key = terms->role->key, *name = member_text(entry, "name");
    const TableColumn *found = *column, *same = find_again(record, entry);
    if (!name)
        return !found || terms->may_appear ||
               refuse(record, terms, g_strdup_printf("the column %s would become its %s", found->name, key), found,
                      NULL, error);
    if (!same)
        return review_lost(record, terms, name, found, error);
    const TableColumn *namesake = table_column(record->table, name);
    if (namesake && namesake != same)
        return refuse(record, terms,
                      g_strdup_printf("%s, which was its %s, is renamed to %s and another column has its name", name,
                                      key, same->name),
                      same, namesake, error);
    if (!(same->kind & terms->role->kinds))
        return refuse(record, terms, g_strdup_printf("%s, which was its %s, has the type %s", name, key, same->type),
                      found, NULL, error);
    if (found && found != same && is_new(record, found))
        return refuse(record, terms,
                      g_strdup_printf("the column %s would replace %s as its %s", found->name, same->name, key), same,
                      found, error);
    *column = same;
    return true;
}

/* Rows in the WAL may be older than any number of changes, and have the role's column under each name that it had. */
static json_t *former_names(const ColumnRecord *record, const json_t *entry, const TableColumn *column)
{
    const char *name = member_text(entry, "name");
    json_t *former = json_array();
    if (name && column != find_again(record, entry) && table_column(record->table, name))
        return former;
    json_array_extend(former, json_object_get(entry, "former"));
    if (name && (!column || !g_str_equal(name, column->name)))
        json_array_append_new(former, json_string(name));
    return former;
}

bool column_record_review(ColumnRecord *record, const RoleTerms *terms, const TableColumn **column, GError **error)
{
    const json_t *entry = entry_of(record->stored, terms->role);
    /* To remove a line from the section is to ask for the usual names. */
    bool is_settled = terms->is_named || !entry || record->is_unrelated || member_is_true(entry, "named");
    if (!is_settled && !review_found(record, terms, entry, column, error))
        return false;
    json_object_set_new(json_object_get(record->present, "roles"), terms->role->key,
                        json_pack("{ss?sisbso}", "name", *column ? (*column)->name : NULL, "number",
                                  *column ? (*column)->number : 0, "named", terms->is_named, "former",
                                  former_names(record, entry, *column)));
    return true;
}

bool column_record_find(ColumnRecord *record, const ColumnRole *role, bool may_appear, const TableColumn **column,
                        GError **error)
{
    g_autofree char *without = g_strconcat(role->key, " =", NULL);
    RoleTerms terms = {.role = role,
                       .is_named = section_find(record->table->section, role->key) != NULL,
                       .may_appear = may_appear,
                       .without = without};
    return table_find_column(record->table, role, column, error) && column_record_review(record, &terms, column, error);
}

const char *column_record_former_name(const ColumnRecord *record, const ColumnRole *role, size_t index)
{
    return json_string_value(json_array_get(json_object_get(entry_of(record->present, role), "former"), index));
}

const char *column_record_first_name(const ColumnRecord *record, const ColumnRole *role)
{
    const json_t *entry = record->is_unrelated ? NULL : entry_of(record->stored, role);
    const char *oldest = json_string_value(json_array_get(json_object_get(entry, "former"), 0));
    return !member_text(entry, "name") ? NULL : oldest ? oldest : member_text(entry, "name");
}

int column_record_number(const ColumnRecord *record, const char *name)
{
    return (int)member_count(json_object_get(record->present, "columns"), name);
}

const char *column_record_zone(ColumnRecord *record, const char *given)
{
    const char *zone = given ? given : member_text(record->stored, "zone");
    if (zone)
        json_object_set_new(record->present, "zone", json_string(zone));
    return zone;
}
