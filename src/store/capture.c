#include "store/capture.h"

#include "store/sql_text.h"

#define SLOT_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"
enum {
    LONGEST_NAME = 63
};

static char *name_or_default(const Section *section, const char *key)
{
    if (section_find(section, key))
        return g_strdup(section_text(section, key));
    g_autofree char *name = g_strconcat("outboxd_", section->name, NULL);
    return g_strcanon(g_ascii_strdown(name, (gssize)MIN(strlen(name), LONGEST_NAME)), SLOT_CHARACTERS, '_');
}

char *capture_slot_name(const Section *section)
{
    return name_or_default(section, "slot");
}

char *capture_publication_name(const Section *section)
{
    return name_or_default(section, "publication");
}

static void capture_free(Capture *capture)
{
    mapping_free(capture->mapping);
    g_free(capture->slot);
    g_free(capture->publication);
    g_hash_table_unref(capture->fragments);
    g_free(capture);
}

static Capture *capture_new(const Section *section, Mapping *mapping)
{
    Capture *capture = g_new(Capture, 1);
    *capture = (Capture){.name = section->name,
                         .mapping = mapping,
                         .slot = capture_slot_name(section),
                         .publication = capture_publication_name(section),
                         .fragments = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
    g_hash_table_insert(capture->fragments, "name", sql_quote(capture->name));
    g_hash_table_insert(capture->fragments, "slot", sql_quote(capture->slot));
    g_hash_table_insert(capture->fragments, "publication", sql_quote(capture->publication));
    g_hash_table_insert(capture->fragments, "publication_name", sql_quote_name(capture->publication));
    g_hash_table_insert(capture->fragments, "source", sql_quote(mapping->table->name));
    g_hash_table_insert(capture->fragments, "table", g_strdup(mapping->table->name));
    return capture;
}

static bool check_settings(const Capture *capture, const GPtrArray *captures, GError **error)
{
    const Table *table = capture->mapping->table;
    const Section *section = table->section;
    size_t size = strlen(capture->slot);
    if (!size || size > LONGEST_NAME || strspn(capture->slot, SLOT_CHARACTERS) < size)
        return section_fail(section, "slot", error, "expected 1 to %d lower-case letters, digits and underscores",
                            LONGEST_NAME);
    if (!*capture->publication || strlen(capture->publication) > LONGEST_NAME)
        return section_fail(section, "publication", error, "expected a name of 1 to %d bytes", LONGEST_NAME);
    if (table->has_children && !table->partitioned)
        return section_fail(section, "table", error,
                            "the WAL does not show inserts into tables that inherit from %s as its own; give each a "
                            "section, or set `capture = poll`",
                            table->name);
    for (Capture **other = (Capture **)captures->pdata; *other != capture; other++) {
        if (g_str_equal((*other)->slot, capture->slot))
            return section_fail(section, "slot", error, "[outbox %s] uses the slot %s too; set `slot` to another name",
                                (*other)->name, capture->slot);
    }
    return true;
}

static bool check_columns(Db *db, const Capture *capture, GError **error)
{
    const Mapping *mapping = capture->mapping;
    g_autoptr(PGresult) rows = capture_query(
        db, capture, "SELECT attname FROM pg_attribute WHERE attrelid = {source}::regclass AND attgenerated <> ''",
        NULL, error);
    for (int row = 0; rows && row < PQntuples(rows); row++) {
        const TableColumn *column = table_column(mapping->table, result_text(rows, row, 0));
        if (column && column != mapping->created_at && g_ptr_array_find(mapping->used, column, NULL))
            return section_fail(mapping->table->section, NULL, error,
                                "the column %s is generated, so logical capture cannot see it; name another",
                                column->name);
    }
    return rows != NULL;
}

GPtrArray *captures_resolve(Db *db, const Config *config, GError **error)
{
    g_autoptr(GPtrArray) captures = g_ptr_array_new_with_free_func((GDestroyNotify)capture_free);
    for (unsigned i = 0; i < config->outboxes->len; i++) {
        const Section *section = config->outboxes->pdata[i];
        if (!outbox_is_captured(section))
            continue;
        Mapping *mapping = mapping_resolve(db, config, section, error);
        if (!mapping)
            return NULL;
        Capture *capture = capture_new(section, mapping);
        g_ptr_array_add(captures, capture);
        if (!check_settings(capture, captures, error) || !check_columns(db, capture, error))
            return NULL;
    }
    return g_steal_pointer(&captures);
}

bool captures_check(Db *db, const GPtrArray *captures, GError **error)
{
    for (unsigned i = 0; i < captures->len; i++) {
        if (!capture_inspect(db, captures->pdata[i], &(CaptureState){0}, error))
            return false;
    }
    return true;
}

void captures_append_sql(GString *sql, const GPtrArray *captures, char *const *relays)
{
    for (unsigned i = 0; i < captures->len; i++) {
        const Capture *capture = captures->pdata[i];
        const Table *table = capture->mapping->table;
        g_autofree char *body = sql_fill(sql_capture_publish, capture->fragments, NULL);
        g_autofree char *block = sql_do_block(body);
        g_string_append_printf(sql, "%s;\n", block);
        for (char *const *relay = relays; relay && *relay; relay++) {
            g_autofree char *role = sql_quote_name(*relay);
            g_string_append_printf(sql, "GRANT USAGE ON SCHEMA %s TO %s;\nGRANT SELECT ON %s TO %s;\n", table->schema,
                                   role, table->name, role);
        }
    }
}

void capture_describe(const Capture *capture, GString *text)
{
    g_string_append_printf(text, "[outbox %s] %s, captured in commit order through the slot %s\n", capture->name,
                           capture->mapping->table->name, capture->slot);
    mapping_describe(capture->mapping, text);
}

PGresult *capture_query(Db *db, const Capture *capture, const char *sql, const Params *params, GError **error)
{
    g_autofree char *filled = sql_fill(sql, capture->fragments, NULL);
    return db_query(db, filled, params, error);
}

static bool inspect(Db *db, const Capture *capture, bool streams, CaptureState *state, GError **error)
{
    enum {
        FAULT,
        IS_REGISTERED,
        POSITION,
        CONFIRMED,
        HAS_SLOT,
        READER,
        LACKS_FAILOVER,
        AWAITS_STANDBYS,
        MAY_REPLICATE,
        ROLE
    };
    g_autoptr(PGresult) row =
        capture_query(db, capture, sql_capture_inspect, TEXT_PARAMS(streams ? "true" : "false"), error);
    if (!row)
        return false;
    if (result_text(row, 0, FAULT))
        return fail(error, ERROR_SCHEMA, "[outbox %s]: %s", capture->name, result_text(row, 0, FAULT));
    *state = (CaptureState){.is_registered = result_bool(row, 0, IS_REGISTERED),
                            .position = lsn_parse(result_text(row, 0, POSITION)),
                            .has_slot = result_bool(row, 0, HAS_SLOT),
                            .confirmed = lsn_parse(result_text(row, 0, CONFIRMED)),
                            .reader = result_int(row, 0, READER, 0),
                            .lacks_failover = result_bool(row, 0, LACKS_FAILOVER),
                            .awaits_standbys = result_bool(row, 0, AWAITS_STANDBYS)};
    return result_bool(row, 0, MAY_REPLICATE) ||
           fail(error, ERROR_DENIED, "[outbox %s]: capture = logical needs `ALTER ROLE %s REPLICATION`", capture->name,
                result_text(row, 0, ROLE));
}

bool capture_inspect(Db *db, const Capture *capture, CaptureState *state, GError **error)
{
    return inspect(db, capture, false, state, error);
}

bool capture_verify(Db *db, const Capture *capture, CaptureState *state, GError **error)
{
    return inspect(db, capture, true, state, error);
}

void capture_record_error(Db *db, const Capture *capture, const GError *error)
{
    g_autofree char *message = g_utf8_make_valid(error->message, -1);
    PQclear(capture_query(db, capture, "UPDATE outboxd.capture SET last_error = $1 WHERE slot = {slot}",
                          TEXT_PARAMS(message), NULL));
}

bool capture_prepare_wire(Db *wire, GError **error)
{
    return db_script(wire, "SET search_path = " OWN_SEARCH_PATH, error) &&
           db_script(wire, sql_capture_no_timeouts, error);
}
