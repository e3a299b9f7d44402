/* A relation message lists names and types, but not the columns' numbers, so a renamed column looks just like one that
 * was dropped while another was added. The catalog tells them apart. It is never older than the message, and keeps a
 * slot for every column that the table ever had; the message's columns are some of those slots, in their order. */
#include "store/wal_columns.h"

#include "store/sql_text.h"

enum {
    IMPOSSIBLE = -2 * PGOUTPUT_MOST_COLUMNS
};

/* The columns of sql/adopted/column_slots.sql. */
enum {
    SLOT_NUMBER,
    SLOT_NAME,
    SLOT_MAY_BE_MISSING,
    SLOT_TABLE_HAS_ITS_NAME
};

struct WalColumns {
    const Mapping *mapping;
    GPtrArray *fields;
    GHashTable *base_types; /* From the id of a user's type to the name of PostgreSQL's that it is a domain over. */
    GHashTable *readings;   /* From a relation's id to a Reading. */
};

/* The slots as they were read for a message with these names. The same message comes again after each vacuum. */
typedef struct {
    GString *names;
    PGresult *slots;
} Reading;

/* One relation message, against the catalog. */
typedef struct {
    const Mapping *mapping;
    const PgoutputMessage *relation;
    const PGresult *slots;              /* NULL where the message agrees with the mapping. */
    int slot_at[PGOUTPUT_MOST_COLUMNS]; /* For each of the message's columns; ABSENT unless it is certain. */
} Comparison;

static void reading_free(void *data)
{
    Reading *reading = data;
    g_string_free(reading->names, true);
    PQclear(reading->slots);
    g_free(reading);
}

WalColumns *wal_columns_new(const Mapping *mapping)
{
    WalColumns *columns = g_new(WalColumns, 1);
    *columns =
        (WalColumns){mapping, g_ptr_array_new_with_free_func(g_free), g_hash_table_new_full(NULL, NULL, NULL, g_free),
                     g_hash_table_new_full(NULL, NULL, NULL, reading_free)};
    return columns;
}

void wal_columns_free(WalColumns *columns)
{
    g_ptr_array_unref(columns->fields);
    g_hash_table_unref(columns->base_types);
    g_hash_table_unref(columns->readings);
    g_free(columns);
}

const Field *wal_columns_add(WalColumns *columns, const TableColumn *column, const ColumnRole *role, bool is_essential)
{
    Field *field = g_new(Field, 1);
    *field = (Field){.column = column, .role = role, .is_essential = is_essential, .place = ABSENT};
    g_ptr_array_add(columns->fields, field);
    return field;
}

void wal_columns_learn_type(WalColumns *columns, const PgoutputMessage *type)
{
    g_hash_table_insert(columns->base_types, GUINT_TO_POINTER(type->type),
                        g_strdup(*type->schema ? "" : type->base_type));
}

/* The message has the mapping's columns, and after them only ones that were added since. */
static bool agrees(const Mapping *mapping, const PgoutputMessage *relation)
{
    const Table *table = mapping->table;
    unsigned place = 0;
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (place < relation->column_count && g_str_equal(relation->columns[place].data, column->name))
            place++;
        else if (!column->is_generated)
            return false;
    }
    while (place < relation->column_count && !column_record_number(mapping->record, relation->columns[place].data))
        place++;
    return place == relation->column_count;
}

/* 1 if the slot is known to have had the name that the message has at `place`. */
static int had_name(const Comparison *comparison, int slot, int place)
{
    const char *name = comparison->relation->columns[place].data;
    return g_strcmp0(result_text(comparison->slots, slot, SLOT_NAME), name) == 0 ||
           column_record_number(comparison->mapping->record, name) ==
               result_int(comparison->slots, slot, SLOT_NUMBER, 0);
}

static bool may_be_missing(const Comparison *comparison, int slot)
{
    return result_bool(comparison->slots, slot, SLOT_MAY_BE_MISSING);
}

/* Of all ways to lay the message's columns over the slots, takes those in which the most names agree. A column is
 * certain if they all put it in one slot. */
static void align(Comparison *comparison)
{
    int slots = PQntuples(comparison->slots), places = (int)comparison->relation->column_count, width = places + 1;
    /* At [slot * width + place]: the most names that can agree from there on. */
    g_autofree int *best = g_new0(int, (slots + 1) * width);
    for (int slot = slots; slot >= 0; slot--) {
        for (int place = 0; place < places; place++) {
            int *here = &best[slot * width + place];
            *here = slot == slots ? IMPOSSIBLE : had_name(comparison, slot, place) + here[width + 1];
            if (slot < slots && may_be_missing(comparison, slot))
                *here = MAX(*here, here[width]);
        }
    }
    g_autofree bool *reached = g_new0(bool, (slots + 1) * width);
    g_autofree int *choices = g_new0(int, width);
    reached[0] = best[0] >= 0;
    for (int slot = 0; slot < slots; slot++) {
        for (int place = 0, at = slot * width; place < places; place++, at++) {
            if (reached[at] && best[at] == had_name(comparison, slot, place) + best[at + width + 1]) {
                reached[at + width + 1] = true;
                comparison->slot_at[place] = choices[place]++ ? ABSENT : slot;
            }
            reached[at + width] |= reached[at] && may_be_missing(comparison, slot) && best[at] == best[at + width];
        }
    }
}

static PGresult *read_slots(const Mapping *mapping, GError **error)
{
    Config *config = (Config *)mapping->config;
    g_autoptr(Db) db = db_new(
        config, (DbOptions){.purpose = "spool", .timeout = section_number(config->database, "timeout") * MILLISECOND});
    g_autofree char *oid = g_strdup_printf("%u", mapping->table->oid);
    /* A commit is streamed a moment before others can see it. This takes a lock, and so waits for the migration's. */
    if (!db_execute(db, "SELECT pg_relation_size($1::oid)", TEXT_PARAMS(oid), error))
        return NULL;
    return db_query(db, sql_adopted_column_slots, TEXT_PARAMS(oid, mapping->table->name), error);
}

static bool compare(WalColumns *columns, Comparison *comparison, GError **error)
{
    const PgoutputMessage *relation = comparison->relation;
    g_autoptr(GString) names = g_string_new(NULL);
    for (unsigned place = 0; place < relation->column_count; place++) {
        comparison->slot_at[place] = ABSENT;
        g_string_append_len(names, relation->columns[place].data, (gssize)relation->columns[place].size + 1);
    }
    Reading *reading = g_hash_table_lookup(columns->readings, GUINT_TO_POINTER(relation->relation));
    if (!reading || !g_string_equal(reading->names, names)) {
        PGresult *slots = NULL;
        if (!agrees(columns->mapping, relation) && !(slots = read_slots(columns->mapping, error)))
            return false;
        reading = g_memdup2(&(Reading){g_steal_pointer(&names), slots}, sizeof(Reading));
        g_hash_table_insert(columns->readings, GUINT_TO_POINTER(relation->relation), reading);
    }
    comparison->slots = reading->slots;
    if (comparison->slots && relation->relation == columns->mapping->table->oid)
        align(comparison);
    return true;
}

static int place_of_name(const Comparison *comparison, const char *name)
{
    for (unsigned place = 0; place < comparison->relation->column_count; place++) {
        if (g_str_equal(comparison->relation->columns[place].data, name))
            return (int)place;
    }
    return ABSENT;
}

/* The column's number, or 0 unless it is certain. */
static int64_t number_at(const Comparison *comparison, int place)
{
    int slot = comparison->slot_at[place];
    return slot == ABSENT ? 0 : result_int(comparison->slots, slot, SLOT_NUMBER, 0);
}

static int place_of_number(const Comparison *comparison, const TableColumn *column)
{
    for (int place = 0; column && place < (int)comparison->relation->column_count; place++) {
        if (number_at(comparison, place) == column->number)
            return place;
    }
    return ABSENT;
}

static bool still_exists(const Comparison *comparison, int place)
{
    return place != ABSENT && comparison->slot_at[place] != ABSENT &&
           result_text(comparison->slots, comparison->slot_at[place], SLOT_NAME);
}

static bool is_in_use(const Comparison *comparison, const char *name)
{
    for (int slot = 0; slot < PQntuples(comparison->slots); slot++) {
        if (g_strcmp0(result_text(comparison->slots, slot, SLOT_NAME), name) == 0)
            return true;
    }
    return false;
}

/* A row that has the column which the role had before is read as a relay would have read it then. */
static int place_of_former_name(const Comparison *comparison, const Field *field, int numbered)
{
    const ColumnRecord *record = comparison->mapping->record;
    const char *name;
    for (size_t i = 0; comparison->slots && field->role && (name = column_record_former_name(record, field->role, i));
         i++) {
        int place = place_of_name(comparison, name);
        if (place != ABSENT && (place == numbered || !is_in_use(comparison, name)))
            return place;
    }
    return ABSENT;
}

/* Whether the message's rows were written before the column was added, or to a table that this one has replaced. */
static bool predates(const Comparison *comparison, const TableColumn *column)
{
    int places = (int)comparison->relation->column_count, slot = column->number - 1;
    if (!comparison->slots || slot >= PQntuples(comparison->slots))
        return false;
    if (comparison->relation->relation != comparison->mapping->table->oid)
        return result_bool(comparison->slots, slot, SLOT_TABLE_HAS_ITS_NAME);
    int64_t last = places ? number_at(comparison, places - 1) : 0;
    return last && last < column->number && !may_be_missing(comparison, slot);
}

G_GNUC_PRINTF(3, 4) static bool stop(const Mapping *mapping, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *rest = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail(error, ERROR_SCHEMA, "[outbox %s]: the next rows of %s in the WAL %s", mapping->table->section->name,
                mapping->table->name, rest);
}

static bool is_named(const Comparison *comparison, const Field *field)
{
    return !field->role || section_find(comparison->mapping->table->section, field->role->key);
}

/* To go on would send events without their new headers, or before they are due. */
static bool check_no_newcomer(const Comparison *comparison, const Field *field, GError **error)
{
    const Mapping *mapping = comparison->mapping;
    for (unsigned place = 0; place < comparison->relation->column_count; place++) {
        const char *name = comparison->relation->columns[place].data;
        if (role_has_usual_name(field->role, name) && !column_record_number(mapping->record, name))
            return stop(mapping, error,
                        "have a new column %s; start the relay again to use it, or add the line `%s =` to ignore it",
                        name, field->role->key);
    }
    return true;
}

static bool find_place(const Comparison *comparison, Field *field, GError **error)
{
    const Mapping *mapping = comparison->mapping;
    const TableColumn *column = field->column;
    int numbered = place_of_number(comparison, column);
    if ((field->place = place_of_former_name(comparison, field, numbered)) != ABSENT)
        return true;
    if (!column)
        return field->is_essential || is_named(comparison, field) || check_no_newcomer(comparison, field, error);
    field->place = place_of_name(comparison, column->name);
    const char *other_name = numbered == ABSENT ? NULL : comparison->relation->columns[numbered].data;
    if (field->place != numbered && still_exists(comparison, field->place) && still_exists(comparison, numbered) &&
        !is_named(comparison, field))
        return stop(mapping, error,
                    "have %s under the name %s, and another column under its name; add a line `%s = ...` that says "
                    "which to use",
                    column->name, other_name, field->role->key);
    if (field->place == ABSENT && other_name && !table_column(mapping->table, other_name))
        field->place = numbered;
    if (field->place != ABSENT || column->is_generated || (!field->is_essential && predates(comparison, column)))
        return true;
    return stop(mapping, error,
                "have no column %s; name the columns that they do have in this section, and see that the publication "
                "leaves none out",
                column->name);
}

static ValueType type_at(const WalColumns *columns, const Field *field, PgoutputType type)
{
    const char *base = g_hash_table_lookup(columns->base_types, GUINT_TO_POINTER(type.id));
    /* The message does not give a domain's precision. */
    if (field->column && field->column->type_id == type.id && type.modifier < 0 && (base || !value_type_name(type.id)))
        return field->column->value;
    return value_type(base ? base : value_type_name(type.id), type.modifier);
}

static bool check_time(const Mapping *mapping, const Field *field, const char *name, GError **error)
{
    BaseType base = field->type.base;
    if (base != BASE_INTEGER && base != BASE_TIMESTAMP && base != BASE_TIMESTAMPTZ)
        return stop(mapping, error, "have no timestamp or count in the column %s; add the line `%s =` to ignore it",
                    name, field->role->key);
    return base != BASE_TIMESTAMP || mapping_check_zone(mapping, field->role, name, error);
}

bool wal_columns_place(WalColumns *columns, const PgoutputMessage *relation, GError **error)
{
    Comparison comparison = {.mapping = columns->mapping, .relation = relation};
    bool placed = compare(columns, &comparison, error);
    for (unsigned i = 0; placed && i < columns->fields->len; i++) {
        Field *field = columns->fields->pdata[i];
        placed = find_place(&comparison, field, error);
        if (!placed || field->place == ABSENT)
            continue;
        field->type = type_at(columns, field, relation->types[field->place]);
        if (field->role && field->role->kinds == COLUMN_MOMENT)
            placed = check_time(columns->mapping, field, relation->columns[field->place].data, error);
    }
    return placed;
}
