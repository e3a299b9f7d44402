#include "store/table.h"

#include "base/text.h"
#include "store/sql_text.h"

static const struct {
    const char *name;
    uint32_t id;
    BaseType base;
} base_types[] = {
    {"bool", 16, BASE_BOOLEAN},          {"bytea", 17, BASE_BYTES},
    {"int8", 20, BASE_INTEGER},          {"int2", 21, BASE_INTEGER},
    {"int4", 23, BASE_INTEGER},          {"money", 790, BASE_MONEY},
    {"bpchar", 1042, BASE_PADDED},       {"date", 1082, BASE_DATE},
    {"timestamp", 1114, BASE_TIMESTAMP}, {"timestamptz", 1184, BASE_TIMESTAMPTZ},
    {"numeric", 1700, BASE_NUMERIC},
};

ValueType value_type(const char *name, int modifier)
{
    ValueType type = {BASE_OTHER, modifier >= 0 ? MIN(modifier, MOST_SECOND_DIGITS) : MOST_SECOND_DIGITS};
    for (size_t i = 0; i < G_N_ELEMENTS(base_types); i++) {
        if (g_strcmp0(base_types[i].name, name) == 0)
            type.base = base_types[i].base;
    }
    return type;
}

const char *value_type_name(uint32_t id)
{
    for (size_t i = 0; i < G_N_ELEMENTS(base_types); i++) {
        if (base_types[i].id == id)
            return base_types[i].name;
    }
    return NULL;
}

bool outbox_is_captured(const Section *section)
{
    return g_str_equal(section_text(section, "capture"), "logical");
}

static ColumnKind kind_of(const char *base_type)
{
    static const struct {
        const char *type;
        ColumnKind kind;
    } kinds[] = {
        {"text", COLUMN_TEXT},        {"json", COLUMN_JSON},    {"jsonb", COLUMN_JSON},   {"xml", COLUMN_XML},
        {"bytea", COLUMN_BYTES},      {"uuid", COLUMN_UUID},    {"int2", COLUMN_INTEGER}, {"int4", COLUMN_INTEGER},
        {"int8", COLUMN_INTEGER},     {"bool", COLUMN_BOOLEAN}, {"enum", COLUMN_ENUM},    {"timestamp", COLUMN_TIME},
        {"timestamptz", COLUMN_TIME},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (g_str_equal(kinds[i].type, base_type))
            return kinds[i].kind;
    }
    return COLUMN_OTHER;
}

static TableColumn *column_new(const PGresult *rows, int row)
{
    TableColumn *column = g_new(TableColumn, 1);
    *column = (TableColumn){.name = g_strdup(result_text(rows, row, 0)),
                            .quoted = sql_quote_name(result_text(rows, row, 0)),
                            .type = g_strdup(result_text(rows, row, 1)),
                            .kind = kind_of(result_text(rows, row, 2)),
                            .not_null = result_bool(rows, row, 3),
                            .has_default = result_bool(rows, row, 4),
                            .unique = result_bool(rows, row, 5),
                            .sequence = g_strdup(result_text(rows, row, 6)),
                            .sequence_rises = result_bool(rows, row, 7),
                            .most_characters = result_int(rows, row, 8, 0),
                            .number = (int)result_int(rows, row, 9, 0),
                            .is_generated = result_bool(rows, row, 10),
                            .type_id = result_int(rows, row, 11, 0),
                            .value = value_type(result_text(rows, row, 12), (int)result_int(rows, row, 13, -1))};
    return column;
}

static void column_free(void *data)
{
    TableColumn *column = data;
    g_free(column->name);
    g_free(column->quoted);
    g_free(column->type);
    g_free(column->sequence);
    g_free(column);
}

static PGresult *look_up(Db *db, const Section *section, GError **error)
{
    const char *name = section_text(section, "table");
    g_autoptr(GError) cause = NULL;
    g_autoptr(PGresult) found = db_query(db, sql_adopted_table, TEXT_PARAMS(name), &cause);
    if (error_is(cause, ERROR_FAILED))
        section_fail(section, "table", error, "%s; quote the name as in SQL", cause->message);
    else if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    else if (PQntuples(found) == 0)
        section_fail(section, "table", error,
                     "the table %s does not exist; name it as in SQL, with its schema, and with double quotes around "
                     "capitals, as in `table = public.\"OutboxMessage\"`",
                     name);
    else if (!result_bool(found, 0, 3))
        section_fail(section, "table", error, "%s is no table; name the table that the application writes to", name);
    else if (g_str_equal(result_text(found, 0, 1), "outboxd"))
        section_fail(section, "table", error, "%s is one of outboxd's own tables; remove this section", name);
    else
        return g_steal_pointer(&found);
    return NULL;
}

Table *table_read(Db *db, const Section *section, GError **error)
{
    g_autoptr(PGresult) found = look_up(db, section, error);
    if (!found)
        return NULL;
    g_autoptr(PGresult) columns = db_query(db, sql_adopted_table_columns, TEXT_PARAMS(result_text(found, 0, 0)), error);
    if (!columns)
        return NULL;
    Table *table = g_new(Table, 1);
    *table = (Table){.section = section,
                     .name = g_strdup(result_text(found, 0, 0)),
                     .schema = g_strdup(result_text(found, 0, 1)),
                     .bare_name = g_strdup(result_text(found, 0, 2)),
                     .oid = result_int(found, 0, 6, 0),
                     .partitioned = result_bool(found, 0, 4),
                     .has_children = result_bool(found, 0, 5),
                     .columns = g_ptr_array_new_with_free_func(column_free)};
    for (int row = 0; row < PQntuples(columns); row++)
        g_ptr_array_add(table->columns, column_new(columns, row));
    return table;
}

void table_free(Table *table)
{
    g_free(table->name);
    g_free(table->schema);
    g_free(table->bare_name);
    g_ptr_array_unref(table->columns);
    g_free(table);
}

const TableColumn *table_column(const Table *table, const char *name)
{
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (g_str_equal(column->name, name))
            return column;
    }
    return NULL;
}

const TableColumn *table_column_numbered(const Table *table, int number)
{
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (column->number == number)
            return column;
    }
    return NULL;
}

const TableColumn *table_require_column(const Table *table, const char *key, const char *name, GError **error)
{
    const TableColumn *column = table_column(table, name);
    if (column)
        return column;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (unsigned i = 0; i < table->columns->len; i++)
        g_ptr_array_add(names, ((TableColumn *)table->columns->pdata[i])->name);
    section_fail(table->section, key, error,
                 "%s has no column %s; the nearest is %s (column names are exact, with no quotes)", table->name, name,
                 names->len ? text_nearest(name, names) : "none");
    return NULL;
}

bool name_is_among(const char *name, const char *names)
{
    g_autoptr(GString) plain = g_string_ascii_down(g_string_new(name));
    g_string_replace(plain, "_", "", 0);
    g_auto(GStrv) list = g_strsplit(names, " ", -1);
    return g_strv_contains((const char *const *)list, plain->str);
}

bool column_is_named(const TableColumn *column, const char *names)
{
    return name_is_among(column->name, names);
}

bool role_has_usual_name(const ColumnRole *role, const char *name)
{
    for (size_t list = 0; list < G_N_ELEMENTS(role->names) && role->names[list]; list++) {
        if (name_is_among(name, role->names[list]))
            return true;
    }
    return false;
}

static bool find_by_setting(const Table *table, const ColumnRole *role, const char *name, const TableColumn **column,
                            GError **error)
{
    if (!(*column = table_require_column(table, role->key, name, error)))
        return false;
    return ((*column)->kind & role->kinds) ||
           section_fail(table->section, role->key, error, "the column %s has the type %s; name one of %s", name,
                        (*column)->type, role->types);
}

bool table_find_column(const Table *table, const ColumnRole *role, const TableColumn **column, GError **error)
{
    *column = NULL;
    const char *named = role->key ? section_text(table->section, role->key) : NULL;
    if (named)
        return !*named || find_by_setting(table, role, named, column, error);
    for (size_t list = 0; list < G_N_ELEMENTS(role->names) && role->names[list] && !*column; list++) {
        for (unsigned i = 0; i < table->columns->len; i++) {
            const TableColumn *candidate = table->columns->pdata[i];
            if (!(candidate->kind & role->kinds) || !column_is_named(candidate, role->names[list]))
                continue;
            if (!*column) {
                *column = candidate;
                continue;
            }
            const char *first = g_steal_pointer(column)->name;
            return !role->key || section_fail(table->section, NULL, error,
                                              "the mapping of %s is ambiguous; add the line `%s = %s` or `%s = %s`",
                                              table->name, role->key, first, role->key, candidate->name);
        }
    }
    return true;
}

void column_describe(const TableColumn *column, const char *part, GString *text)
{
    if (column)
        g_string_append_printf(text, "%s: %s (%s)\n", part, column->name, column->type);
}
