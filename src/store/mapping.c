#include "store/mapping.h"

#include "base/template.h"
#include "base/text.h"
#include "store/outbox.h"
#include "store/spelling.h"
#include "store/sql_text.h"

#define DEBEZIUM_PREFIX "outbox.event."
#define EVENT_ID_NAMES "eventid messageid uuid"
#define MOMENT_TYPES "timestamp, timestamptz or a count since 1970"

const ColumnRole id_role = {"id_column", COLUMN_ANY, NULL, {"id", EVENT_ID_NAMES " outboxid"}};
const ColumnRole key_role = {
    "key_column", COLUMN_ANY, NULL, {"key eventkey messagekey partitionkey orderingkey", "aggregateid"}};
const ColumnRole type_role = {"type_column", COLUMN_ANY, NULL, {"type eventtype messagetype", "eventname"}};
const ColumnRole payload_role = {"payload_column",
                                 COLUMN_TEXT | COLUMN_JSON | COLUMN_XML | COLUMN_BYTES,
                                 "text, json, jsonb, xml or bytea",
                                 {"payload body data content eventdata eventpayload", "message"}};
const ColumnRole headers_role = {"headers_column", COLUMN_TEXT | COLUMN_JSON, "text, json or jsonb", {"headers"}};
const ColumnRole created_at_role = {"created_column",
                                    COLUMN_MOMENT,
                                    MOMENT_TYPES,
                                    {"createdat createdon createdonutc creationtime",
                                     "insertedat occurredat occurredon occurredonutc", "created timestamp"}};
const ColumnRole topic_role = {
    "topic", COLUMN_TEXT | COLUMN_ENUM, NULL, {"topic destination", "routingkey", "aggregatetype"}};
const ColumnRole due_role = {
    "due_column",
    COLUMN_MOMENT,
    MOMENT_TYPES,
    {"availableat availableon availableafter availablefrom visibleat visibleafter notbefore delayuntil delayeduntil "
     "deliverat deliverafter sendat sendafter publishat publishafter dispatchat dispatchafter processat processafter "
     "runat runafter executeat executeafter",
     "scheduledat scheduledfor scheduledtime dueat"}};
const ColumnRole next_attempt_role = {
    "next_attempt_column",
    COLUMN_MOMENT,
    MOMENT_TYPES,
    {"nextattemptat nextretryat", "nextattempt nextattempttime nextretry nextretrytime retryat"}};

static char *reference(Mapping *mapping, const TableColumn *column)
{
    if (!g_ptr_array_find(mapping->used, column, NULL))
        g_ptr_array_add(mapping->used, (void *)column);
    return g_strconcat("e.", column->quoted, NULL);
}

static char *cast(Mapping *mapping, const TableColumn *column, const char *type)
{
    g_autofree char *value = reference(mapping, column);
    return g_strconcat(value, "::", type, NULL);
}

static char *in_dialect(Mapping *mapping, const TableColumn *column, Dialect dialect)
{
    g_autofree char *value = column ? reference(mapping, column) : NULL;
    return column ? spelling_sql(column, value, dialect) : NULL;
}

static char *as_text(Mapping *mapping, const TableColumn *column)
{
    return in_dialect(mapping, column, DIALECT_PLAIN);
}

/* A header is spelled for the transport that takes the row's topic. */
static char *as_header(Mapping *mapping, const TableColumn *column)
{
    g_autofree char *plain = as_text(mapping, column), *theirs = in_dialect(mapping, column, DIALECT_DEBEZIUM);
    if (g_str_equal(plain, theirs))
        return g_steal_pointer(&plain);
    g_autofree char *is_theirs = dialect_is_debezium_sql(mapping->config, mapping->sql.topic);
    return g_strdup_printf("CASE WHEN %s THEN %s ELSE %s END", is_theirs, theirs, plain);
}

static char *as_time(Mapping *mapping, const TableColumn *column)
{
    g_autofree char *value = column ? reference(mapping, column) : NULL;
    return column ? column_time_read_sql(column, value, &mapping->zone) : NULL;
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
    bool is_header = g_str_has_prefix(compilation->key, HEADER_PREFIX);
    g_autofree char *value = (is_header ? as_header : as_text)(compilation->mapping, column);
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
    return table_find_column(table, &id_role, &mapping->id, error);
}

static bool review_required(Mapping *mapping, const ColumnRole *role, const char *what, const TableColumn **column,
                            GError **error)
{
    RoleTerms terms = {.role = role, .is_named = section_find(mapping->table->section, role->key) != NULL};
    g_autofree char *line = g_strconcat(role->key, " = COLUMN", NULL);
    return column_record_review(mapping->record, &terms, column, error) && require(mapping, *column, what, line, error);
}

/* A due time that cannot be read would be passed over, and its event sent early. */
static bool find_due_time(Mapping *mapping, const ColumnRole *role, const TableColumn **due, GError **error)
{
    const Table *table = mapping->table;
    if (!column_record_find(mapping->record, role, true, due, error))
        return false;
    for (unsigned i = 0; i < table->columns->len && !*due && !section_find(table->section, role->key); i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (role_has_usual_name(role, column->name))
            return section_fail(table->section, NULL, error,
                                "the column %s of %s may say when an event is due, but its type is %s; make it a "
                                "timestamptz, or add the line `%s =` to send events at once",
                                column->name, table->name, column->type, role->key);
    }
    return true;
}

static bool find_columns(Mapping *mapping, GError **error)
{
    ColumnRecord *record = mapping->record;
    return find_id(mapping, error) && review_required(mapping, &id_role, "id", &mapping->id, error) &&
           table_find_column(mapping->table, &payload_role, &mapping->payload, error) &&
           review_required(mapping, &payload_role, "payload", &mapping->payload, error) &&
           column_record_find(record, &key_role, false, &mapping->key, error) &&
           column_record_find(record, &type_role, true, &mapping->type, error) &&
           column_record_find(record, &headers_role, true, &mapping->headers, error) &&
           column_record_find(record, &created_at_role, true, &mapping->created_at, error) &&
           find_due_time(mapping, &due_role, &mapping->due, error) &&
           find_due_time(mapping, &next_attempt_role, &mapping->next_attempt_at, error);
}

/* Whether a transport stands in for Debezium's outbox router, and would take the topics that it writes. */
static bool replaces_debezium(const Config *config)
{
    for (unsigned i = 0; i < config->transports->len; i++) {
        const TransportConfig *transport = config->transports->pdata[i];
        if (!transport_is_debezium(transport))
            continue;
        for (char **glob = transport->topics; *glob; glob++) {
            if (g_str_has_prefix(*glob, DEBEZIUM_PREFIX) || g_pattern_match_simple(*glob, DEBEZIUM_PREFIX))
                return true;
        }
    }
    return false;
}

static bool find_topic_column(Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    for (size_t list = 0; list < G_N_ELEMENTS(topic_role.names) && !mapping->topic_column; list++) {
        for (unsigned i = 0; i < table->columns->len; i++) {
            const TableColumn *column = table->columns->pdata[i];
            if (!(column->kind & topic_role.kinds) || !column_is_named(column, topic_role.names[list]))
                continue;
            if (mapping->topic_column)
                return section_fail(table->section, NULL, error,
                                    "the mapping of %s is ambiguous; add the line `topic = {%s}` or `topic = {%s}`",
                                    table->name, mapping->topic_column->name, column->name);
            mapping->topic_column = column;
        }
    }
    return true;
}

/* A column that was first used as aggregatetype keeps its prefix through a rename. */
static const char *topic_prefix(const Mapping *mapping)
{
    const char *name = column_record_first_name(mapping->record, &topic_role);
    name = name || !mapping->topic_column ? name : mapping->topic_column->name;
    return name && name_is_among(name, "aggregatetype") && replaces_debezium(mapping->config) ? DEBEZIUM_PREFIX : "";
}

static char *find_topic(Mapping *mapping, GError **error)
{
    if (!find_topic_column(mapping, error))
        return NULL;
    const char *prefix = topic_prefix(mapping);
    g_autofree char *line = g_strdup_printf("topic = %s{{c}}", prefix);
    g_autofree char *by_type = mapping->type ? g_strdup_printf("topic = {%s}", mapping->type->name) : NULL;
    RoleTerms terms = {.role = &topic_role, .line = line, .without = by_type};
    if (!column_record_review(mapping->record, &terms, &mapping->topic_column, error))
        return NULL;
    const TableColumn *found = mapping->topic_column ? mapping->topic_column : mapping->type;
    if (!require(mapping, found, "topic", "topic = NAME` or `topic = {COLUMN}", error))
        return NULL;
    return g_strdup_printf("%s{%s}", prefix, found->name);
}

static bool map_topic(Mapping *mapping, GError **error)
{
    const char *given = section_text(mapping->table->section, topic_role.key);
    mapping->topic = given && *given ? g_strdup(given) : find_topic(mapping, error);
    g_autofree char *topic = mapping->topic ? compile_template(mapping, topic_role.key, mapping->topic, error) : NULL;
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
        mapping->sql.uuid = cast(mapping, mapping->id, "uuid");
    else
        mapping->sql.foreign_id = as_text(mapping, mapping->id);
    /* Printing XML drops its declaration, and the WAL offers it in no other way. A polled payload stays as stored. */
    if (mapping->payload->kind == COLUMN_BYTES)
        mapping->sql.payload_bytes = cast(mapping, mapping->payload, "bytea");
    else if (outbox_is_captured(mapping->table->section))
        mapping->sql.payload = as_text(mapping, mapping->payload);
    else
        mapping->sql.payload = cast(mapping, mapping->payload, "text");
    mapping->sql.key = as_text(mapping, mapping->key);
    mapping->sql.key_is_hex = mapping->key && mapping->key->kind == COLUMN_BYTES ? "true" : NULL;
    mapping->sql.type = as_text(mapping, mapping->type);
}

bool mapping_check_zone(const Mapping *mapping, const ColumnRole *role, const char *name, GError **error)
{
    const Table *table = mapping->table;
    const Zone *zone = &mapping->zone;
    if (role != &created_at_role && !zone->is_certain)
        return section_fail(table->section, NULL, error,
                            "the column %s of %s says when an event is due, but has no time zone; add the line "
                            "`time_zone = UTC` if the application writes UTC, or `time_zone = %s` if it writes the "
                            "server's time",
                            name, table->name, zone->name);
    bool is_read_here = outbox_is_captured(table->section) &&
                        (role != &created_at_role || section_find(table->section, created_at_role.key));
    return zone->rules || !is_read_here ||
           section_fail(table->section, "time_zone", error,
                        "the column %s has no time zone, and this host does not know the zone %s; install tzdata, and "
                        "add a line such as `time_zone = Europe/Istanbul`, with its capitals",
                        name, zone->name);
}

static bool check_zone_of(const Mapping *mapping, const ColumnRole *role, const TableColumn *column, GError **error)
{
    return !column || column->value.base != BASE_TIMESTAMP || mapping_check_zone(mapping, role, column->name, error);
}

static bool map_times(Mapping *mapping, Db *db, GError **error)
{
    if (!zone_resolve(&mapping->zone, db, mapping->table, mapping->record, error) ||
        !check_zone_of(mapping, &created_at_role, mapping->created_at, error) ||
        !check_zone_of(mapping, &due_role, mapping->due, error) ||
        !check_zone_of(mapping, &next_attempt_role, mapping->next_attempt_at, error))
        return false;
    mapping->sql.created_at = as_time(mapping, mapping->created_at);
    const char *due = mapping->sql.scheduled_at = as_time(mapping, mapping->due);
    g_autofree char *retry = as_time(mapping, mapping->next_attempt_at);
    mapping->sql.due_at = due && retry ? g_strdup_printf("greatest(%s, %s)", due, retry) : g_strdup(due ? due : retry);
    return true;
}

/* money counts the smallest coin of lc_monetary's currency, and is spelled with two decimals. */
static bool check_money(const Mapping *mapping, Db *db, GError **error)
{
    for (unsigned i = 0; i < mapping->used->len; i++) {
        const TableColumn *column = mapping->used->pdata[i];
        if (column->value.base != BASE_MONEY)
            continue;
        g_autoptr(PGresult) row = db_query(db, "SELECT scale(1::money::numeric) = 2", NULL, error);
        return row && (result_bool(row, 0, 0) ||
                       section_fail(mapping->table->section, NULL, error,
                                    "the column %s is of the type money, and the currency of lc_monetary does not have "
                                    "two decimals; use a numeric column in its place",
                                    column->name));
    }
    return true;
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
    *mapping = (Mapping){.config = config, .table = table, .used = g_ptr_array_new()};
    if (!check_distinct(db, config, table, error) || !(mapping->record = column_record_read(db, table, error)) ||
        !find_columns(mapping, error) || !map_topic(mapping, error) || !map_headers(mapping, error) ||
        !map_times(mapping, db, error))
        return NULL;
    map_plain_columns(mapping);
    return check_money(mapping, db, error) ? g_steal_pointer(&mapping) : NULL;
}

void mapping_free(Mapping *mapping)
{
    g_clear_pointer(&mapping->record, column_record_free);
    zone_clear(&mapping->zone);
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
    g_free(mapping->sql.due_at);
    g_free(mapping->sql.scheduled_at);
    g_free(mapping);
}

static KeyForm key_form(const TableColumn *key)
{
    if (key->kind != COLUMN_INTEGER)
        return key->kind == COLUMN_UUID ? KEY_UUID : key->kind == COLUMN_BYTES ? KEY_BYTES : KEY_TEXT;
    return g_str_equal(key->type, "smallint") ? KEY_INT16 : g_str_equal(key->type, "integer") ? KEY_INT32 : KEY_INT64;
}

ColumnForms mapping_forms(const Mapping *mapping)
{
    return (ColumnForms){.key = mapping->key ? key_form(mapping->key) : KEY_TEXT,
                         .key_is_nullable = mapping->key && !mapping->key->not_null,
                         .payload_is_required = mapping->payload->not_null,
                         .payload_is_text = mapping->payload->kind == COLUMN_TEXT};
}

void mapping_describe_ignored(const Mapping *mapping, const GPtrArray *used, GString *text)
{
    const GPtrArray *columns = mapping->table->columns;
    size_t start = text->len;
    for (unsigned i = 0; i < columns->len; i++) {
        const TableColumn *column = columns->pdata[i];
        if (!g_ptr_array_find((GPtrArray *)used, column, NULL))
            g_string_append_printf(text, "%s%s", text->len == start ? "ignored columns: " : ", ", column->name);
    }
    if (text->len > start)
        g_string_append_c(text, '\n');
}

static void describe_zone(const Mapping *mapping, GString *text)
{
    for (unsigned i = 0; i < mapping->table->columns->len; i++) {
        if (((const TableColumn *)mapping->table->columns->pdata[i])->value.base != BASE_TIMESTAMP)
            continue;
        g_string_append_printf(
            text, "timestamps with no zone: in %s%s\n", mapping->zone.name,
            mapping->zone.is_certain
                ? ""
                : ", as the server is; if the application writes UTC, add the line `time_zone = UTC`");
        return;
    }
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
    column_describe(mapping->due, "due", text);
    column_describe(mapping->next_attempt_at, "next attempt", text);
    describe_zone(mapping, text);
    if (outbox_is_captured(mapping->table->section))
        mapping_describe_ignored(mapping, mapping->used, text);
    if (!mapping->key)
        g_string_append(text, "note: the table has no key column, so its events are unordered; to order them, add the "
                              "line `key_column = COLUMN`\n");
    if (mapping->id->kind == COLUMN_INTEGER || g_str_has_prefix(mapping->id->type, "numeric"))
        g_string_append(text, "note: its ids are numbers, which could collide with another outbox's; a receiver that "
                              "drops duplicates by id must not be fed by two such tables\n");
}
