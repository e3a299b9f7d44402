#include "store/mapping.h"

#include "base/template.h"
#include "base/text.h"
#include "store/outbox.h"
#include "store/sql_text.h"

#define HEADER_PREFIX "header."
#define DEBEZIUM_PREFIX "outbox.event."
#define EVENT_ID_NAMES "eventid messageid uuid"
#define NAME_KINDS (COLUMN_TEXT | COLUMN_ENUM)

static const ColumnRole id_role = {"id_column", COLUMN_ANY, NULL, {"id", EVENT_ID_NAMES " outboxid"}};
static const ColumnRole key_role = {
    "key_column", COLUMN_ANY, NULL, {"key eventkey messagekey partitionkey orderingkey", "aggregateid"}};
static const ColumnRole type_role = {"type_column", COLUMN_ANY, NULL, {"type eventtype messagetype", "eventname"}};
static const ColumnRole payload_role = {"payload_column",
                                        COLUMN_TEXT | COLUMN_JSON | COLUMN_XML | COLUMN_BYTES,
                                        "text, json, jsonb, xml or bytea",
                                        {"payload body data content eventdata eventpayload", "message"}};
static const ColumnRole headers_role = {
    "headers_column", COLUMN_TEXT | COLUMN_JSON, "text, json or jsonb", {"headers"}};
static const ColumnRole created_at_role = {"created_column",
                                           COLUMN_TIME | COLUMN_INTEGER,
                                           "timestamp, timestamptz or a count since 1970",
                                           {"createdat createdon createdonutc creationtime",
                                            "insertedat occurredat occurredon occurredonutc", "created timestamp"}};
static const char *const topic_names[] = {"topic destination", "routingkey", "aggregatetype"};

bool outbox_is_captured(const Section *section)
{
    return g_str_equal(section_text(section, "capture"), "logical");
}

/* An expression in which {c} is the column. */
static char *over(Mapping *mapping, const TableColumn *column, const char *sql)
{
    if (!column)
        return NULL;
    if (!g_ptr_array_find(mapping->used, column, NULL))
        g_ptr_array_add(mapping->used, (void *)column);
    g_autofree char *reference = g_strconcat("e.", column->quoted, NULL);
    return sql_fill(sql, NULL, "c", reference, NULL);
}

static char *as_text(Mapping *mapping, const TableColumn *column)
{
    return over(mapping, column, "{c}::text");
}

typedef struct {
    Mapping *mapping;
    const char *key;
    GString *sql;
    GError **error;
} Compilation;

static void flush_literal(GString *sql, GString *literal)
{
    g_autofree char *quoted = sql_quote(literal->str);
    if (literal->len)
        g_string_append_printf(sql, "%s%s::text", sql->len ? " || " : "", quoted);
    g_string_truncate(literal, 0);
}

static PlaceholderResult compile_placeholder(GString *literal, const char *name, void *data)
{
    Compilation *compilation = data;
    const TableColumn *column =
        table_require_column(compilation->mapping->table, compilation->key, name, compilation->error);
    if (!column)
        return PLACEHOLDER_FAILED;
    flush_literal(compilation->sql, literal);
    g_autofree char *value = as_text(compilation->mapping, column);
    g_string_append_printf(compilation->sql, "%s%s", compilation->sql->len ? " || " : "", value);
    return PLACEHOLDER_FILLED;
}

/* The expression is null where one of its columns is. */
static char *compile_template(Mapping *mapping, const char *key, const char *template, GError **error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    g_autoptr(GString) literal = g_string_new(NULL);
    if (!template_expand(literal, template, compile_placeholder, &(Compilation){mapping, key, sql, error}))
        return NULL;
    flush_literal(sql, literal);
    return g_strdup_printf("(%s)", sql->len ? sql->str : "''::text");
}

static bool require(const Mapping *mapping, const TableColumn *column, const char *what, const char *line,
                    GError **error)
{
    return column || section_fail(mapping->table->section, NULL, error,
                                  "found no column of %s for the event's %s; add the line `%s`", mapping->table->name,
                                  what, line);
}

/* Beside a row's own id there may be one for the event. Without a unique index, that could be some other entity's. */
static bool find_id(Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    for (unsigned i = 0; i < table->columns->len && !section_find(table->section, id_role.key); i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (column->unique && column->not_null && column_is_named(column, EVENT_ID_NAMES)) {
            mapping->id = column;
            return true;
        }
    }
    return table_find_column(table, &id_role, &mapping->id, error) &&
           require(mapping, mapping->id, "id", "id_column = COLUMN", error);
}

static bool find_columns(Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    return find_id(mapping, error) && table_find_column(table, &payload_role, &mapping->payload, error) &&
           require(mapping, mapping->payload, "payload", "payload_column = COLUMN", error) &&
           table_find_column(table, &key_role, &mapping->key, error) &&
           table_find_column(table, &type_role, &mapping->type, error) &&
           table_find_column(table, &headers_role, &mapping->headers, error) &&
           table_find_column(table, &created_at_role, &mapping->created_at, error);
}

/* Whether a transport stands in for Debezium's outbox router, and would take the topics that it writes. */
static bool replaces_debezium(const Config *config)
{
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        if (!g_str_equal(section_text(transport->section, "format"), "debezium"))
            continue;
        for (char **glob = transport->topics; *glob; glob++) {
            if (g_str_has_prefix(*glob, DEBEZIUM_PREFIX) || g_pattern_match_simple(*glob, DEBEZIUM_PREFIX))
                return true;
        }
    }
    return false;
}

static char *find_topic(const Mapping *mapping, const Config *config, GError **error)
{
    const Table *table = mapping->table;
    const TableColumn *found = NULL;
    for (size_t list = 0; list < G_N_ELEMENTS(topic_names) && !found; list++) {
        for (unsigned i = 0; i < table->columns->len; i++) {
            const TableColumn *column = table->columns->pdata[i];
            if (!(column->kind & NAME_KINDS) || !column_is_named(column, topic_names[list]))
                continue;
            if (found) {
                section_fail(table->section, NULL, error,
                             "the mapping of %s is ambiguous; add the line `topic = {%s}` or `topic = {%s}`",
                             table->name, found->name, column->name);
                return NULL;
            }
            found = column;
        }
    }
    found = found ? found : mapping->type;
    if (!require(mapping, found, "topic", "topic = NAME` or `topic = {COLUMN}", error))
        return NULL;
    bool prefixed = column_is_named(found, "aggregatetype") && replaces_debezium(config);
    return g_strdup_printf("%s{%s}", prefixed ? DEBEZIUM_PREFIX : "", found->name);
}

static bool map_topic(Mapping *mapping, const Config *config, GError **error)
{
    const char *given = section_text(mapping->table->section, "topic");
    mapping->topic = given && *given ? g_strdup(given) : find_topic(mapping, config, error);
    g_autofree char *topic = mapping->topic ? compile_template(mapping, "topic", mapping->topic, error) : NULL;
    if (topic)
        mapping->sql.topic = g_strdup_printf("coalesce(%s, '')", topic);
    return topic != NULL;
}

/* Appends an expression for the members of a JSON object, without its braces. */
static bool compile_added_headers(Mapping *mapping, GString *sql, GError **error)
{
    const GPtrArray *settings = mapping->table->section->settings;
    for (unsigned i = 0; i < settings->len; i++) {
        const outboxd_setting *setting = &((const Setting *)settings->pdata[i])->public;
        if (!g_str_has_prefix(setting->name, HEADER_PREFIX))
            continue;
        g_autofree char *value = compile_template(mapping, setting->name, setting->value, error);
        if (!value)
            return false;
        const char *name = setting->name + strlen(HEADER_PREFIX);
        g_autoptr(GString) label = g_string_new(sql->len ? ", \"" : "\"");
        text_append_json(label, name, strlen(name));
        g_autofree char *quoted = sql_quote(g_string_append(label, "\": ")->str);
        g_string_append_printf(sql, "%s%s || coalesce(to_json(%s)::text, 'null')", sql->len ? " || " : "", quoted,
                               value);
    }
    return true;
}

static bool map_headers(Mapping *mapping, GError **error)
{
    g_autoptr(GString) added = g_string_new(NULL);
    if (!compile_added_headers(mapping, added, error))
        return false;
    g_autofree char *own = as_text(mapping, mapping->headers);
    if (!added->len)
        mapping->sql.headers = g_steal_pointer(&own);
    else if (!own)
        mapping->sql.headers = g_strdup_printf("('{' || %s || '}')", added->str);
    else
        mapping->sql.headers = sql_fill(sql_adopted_merged_headers, NULL, "own", own, "added", added->str, NULL);
    return true;
}

static void map_plain_columns(Mapping *mapping)
{
    if (mapping->id->kind == COLUMN_UUID)
        mapping->sql.uuid = over(mapping, mapping->id, "{c}::uuid");
    else
        mapping->sql.foreign_id = as_text(mapping, mapping->id);
    if (mapping->payload->kind == COLUMN_BYTES)
        mapping->sql.payload_bytes = over(mapping, mapping->payload, "{c}::bytea");
    else
        mapping->sql.payload = as_text(mapping, mapping->payload);
    mapping->sql.key = as_text(mapping, mapping->key);
    mapping->sql.type = as_text(mapping, mapping->type);
    bool is_count = mapping->created_at && mapping->created_at->kind == COLUMN_INTEGER;
    mapping->sql.created_at =
        over(mapping, mapping->created_at, is_count ? sql_adopted_time_from_count : "{c}::timestamptz");
}

static bool check_distinct(Db *db, const Config *config, const Table *table, GError **error)
{
    if (g_str_equal(table->section->name, NATIVE_OUTBOX_NAME))
        return section_fail(table->section, NULL, error, "that is the name of outboxd.outbox; choose another");
    for (const Section **earlier = (const Section **)config->outboxes->pdata; *earlier != table->section; earlier++) {
        Table *other = table_read(db, *earlier, error);
        if (!other)
            return false;
        bool is_same = g_str_equal(other->name, table->name);
        table_free(other);
        if (is_same)
            return section_fail(table->section, "table", error, "[outbox %s] reads %s already; remove one of the two",
                                (*earlier)->name, table->name);
    }
    return true;
}

Mapping *mapping_resolve(Db *db, const Config *config, const Section *section, GError **error)
{
    Table *table = table_read(db, section, error);
    if (!table)
        return NULL;
    g_autoptr(Mapping) mapping = g_new(Mapping, 1);
    *mapping = (Mapping){.table = table, .used = g_ptr_array_new()};
    if (!check_distinct(db, config, table, error) || !find_columns(mapping, error) ||
        !map_topic(mapping, config, error) || !map_headers(mapping, error))
        return NULL;
    map_plain_columns(mapping);
    return g_steal_pointer(&mapping);
}

void mapping_free(Mapping *mapping)
{
    table_free(mapping->table);
    g_free(mapping->topic);
    g_ptr_array_unref(mapping->used);
    g_free(mapping->sql.uuid);
    g_free(mapping->sql.foreign_id);
    g_free(mapping->sql.payload);
    g_free(mapping->sql.payload_bytes);
    g_free(mapping->sql.topic);
    g_free(mapping->sql.key);
    g_free(mapping->sql.type);
    g_free(mapping->sql.headers);
    g_free(mapping->sql.created_at);
    g_free(mapping);
}

static KeyForm key_form(const TableColumn *key)
{
    if (key->kind != COLUMN_INTEGER)
        return key->kind == COLUMN_UUID ? KEY_UUID : KEY_TEXT;
    return g_str_equal(key->type, "smallint") ? KEY_INT16 : g_str_equal(key->type, "integer") ? KEY_INT32 : KEY_INT64;
}

ColumnForms mapping_forms(const Mapping *mapping)
{
    return (ColumnForms){.key = mapping->key ? key_form(mapping->key) : KEY_TEXT,
                         .key_is_nullable = mapping->key && !mapping->key->not_null,
                         .payload_is_required = mapping->payload->not_null,
                         .payload_is_text = mapping->payload->kind == COLUMN_TEXT};
}

void mapping_describe(const Mapping *mapping, GString *text)
{
    g_string_append_printf(text, "topic: %s\n", mapping->topic);
    column_describe(mapping->id, "id", text);
    column_describe(mapping->key, "key", text);
    column_describe(mapping->type, "type", text);
    column_describe(mapping->payload, "payload", text);
    column_describe(mapping->headers, "headers", text);
    column_describe(mapping->created_at, "created", text);
    if (!mapping->key)
        g_string_append(text, "note: the table has no key column, so its events are unordered; to order them, add the "
                              "line `key_column = COLUMN`\n");
    if (mapping->id->kind == COLUMN_INTEGER || g_str_has_prefix(mapping->id->type, "numeric"))
        g_string_append(text, "note: its ids are numbers, which could collide with another outbox's; a receiver that "
                              "drops duplicates by id must not be fed by two such tables\n");
}
