#include "store/marking.h"

#include "config/units.h"
#include "store/sql_text.h"
#include "store/user_sql.h"

#define PUBLISHED_FLAGS "published dispatched processed sent delivered ispublished isdispatched isprocessed issent"
#define PUBLISHED_TIMES                                                                                                \
    "publishedat dispatchedat processedat sentat deliveredat publishedon processedon senton publishedonutc "           \
    "processedonutc"
#define STATUS_NAMES "status state"
#define OTHER_TIMES "updatedat modifiedat expiresat lastattemptat lockedat lockeduntil"

static const ColumnRole published_role = {"published_column",
                                          COLUMN_TIME | COLUMN_BOOLEAN | COLUMN_INTEGER,
                                          "timestamp, timestamptz, boolean or an integer that is 0 while pending",
                                          {PUBLISHED_TIMES " " PUBLISHED_FLAGS}};
static const ColumnRole attempts_role = {NULL, COLUMN_INTEGER, NULL, {"attempts", "attemptcount retrycount retries"}};
static const ColumnRole last_error_role = {NULL, COLUMN_TEXT, NULL, {"lasterror"}};

static const char *given(const Table *table, const char *key)
{
    const char *value = section_text(table->section, key);
    return value && *value ? value : NULL;
}

static bool could_mark_delivery(const Mapping *mapping, const TableColumn *column)
{
    if (g_ptr_array_find(mapping->used, column, NULL))
        return false;
    return column->kind == COLUMN_BOOLEAN || column_is_named(column, PUBLISHED_TIMES " " PUBLISHED_FLAGS) ||
           (column->kind == COLUMN_TIME && !column->not_null && !column->has_default &&
            !column_is_named(column, OTHER_TIMES));
}

/* A wrong guess here would send a table's whole history again, and then delete it. */
static bool refuse_to_guess(const Marking *marking, const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    if (given(table, "pending_when") || section_find(table->section, published_role.key))
        return true;
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (column_is_named(column, STATUS_NAMES) && !g_ptr_array_find(mapping->used, column, NULL))
            return section_fail(table->section, NULL, error,
                                "%s has the column %s; add lines such as `pending_when = %s = 'PENDING'` and "
                                "`set_published = %s = 'SENT'`, or, if it has nothing to do with delivery, "
                                "`published_column = %s`",
                                table->name, column->name, column->quoted, column->quoted,
                                marking->published ? marking->published->name : "");
        if (!marking->published && could_mark_delivery(mapping, column))
            return section_fail(table->section, NULL, error,
                                "does the column %s of %s mark delivered rows? If so, add the line `published_column = "
                                "%s`; if not, add `published_column =`, and every row is sent%s",
                                column->name, table->name, column->name,
                                outbox_is_captured(table->section) ? "" : " and then deleted");
    }
    return true;
}

static bool check_published_column(const Table *table, const TableColumn *column, GError **error)
{
    bool named = section_find(table->section, published_role.key) != NULL;
    if (column->kind == COLUMN_TIME && (column->not_null || (column->has_default && !named)))
        return section_fail(table->section, published_role.key, error,
                            "the column %s of %s is filled in by the insert, so no row would ever be pending; add the "
                            "line `published_column = COLUMN`, or `published_column =` to have delivered rows deleted",
                            column->name, table->name);
    if (column->kind == COLUMN_INTEGER && column_is_named(column, PUBLISHED_TIMES) && !given(table, "set_published"))
        return section_fail(table->section, published_role.key, error,
                            "the column %s of %s counts time in an unknown unit; add a line such as `set_published = "
                            "%s = extract(epoch FROM now())`",
                            column->name, table->name, column->quoted);
    return true;
}

static char *unset_condition(const TableColumn *column)
{
    const char *sql = column->kind == COLUMN_TIME      ? "{c} IS NULL"
                      : column->kind == COLUMN_BOOLEAN ? "{c} IS NOT TRUE"
                      : column->not_null               ? "{c} = 0"
                                                       : "({c} = 0 OR {c} IS NULL)";
    return sql_fill(sql, NULL, "c", column->quoted, NULL);
}

static char *setting_assignment(const TableColumn *column, const Zone *zone)
{
    g_autofree char *now = column_time_write_sql(column, "now()", zone);
    const char *value = column->kind == COLUMN_TIME ? now : column->kind == COLUMN_BOOLEAN ? "true" : "1";
    return g_strdup_printf("%s = %s", column->quoted, value);
}

/* The line break ends a comment. */
static char *as_written(const char *format, const char *written)
{
    return sql_fill(format, NULL, "sql", written, "end", strstr(written, "--") ? "\n" : "", NULL);
}

static gboolean stamp_in_zone(const GMatchInfo *match, GString *sql, void *data)
{
    const Mapping *mapping = data;
    g_autofree char *start = g_match_info_fetch(match, 1), *name = g_match_info_fetch(match, 2);
    g_autofree char *moment = g_match_info_fetch(match, 3);
    g_autofree char *exact = *name == '"' ? g_strndup(name + 1, strlen(name) - 2) : g_ascii_strdown(name, -1);
    const TableColumn *column = table_column(mapping->table, exact);
    g_autofree char *value = column ? column_time_write_sql(column, moment, &mapping->zone) : g_strdup(moment);
    g_string_append_printf(sql, "%s%s", start, value);
    return false;
}

/* `sent_at = now()` would write the session's time into a column with no zone, where the stated zone's is meant. The
 * session's zone stays as it is, for the sake of the table's triggers. */
static char *users_assignments(const Mapping *mapping, const char *written)
{
    g_autoptr(GRegex) stamp = g_regex_new("((?:^|,)\\s*(\"[^\"]+\"|\\w+)\\s*=\\s*)"
                                          "((?:now|(?:clock|statement|transaction)_timestamp)\\(\\)|current_timestamp)"
                                          "(?=\\s*(?:,|--|$))",
                                          G_REGEX_CASELESS, 0, NULL);
    g_autofree char *stamped = g_regex_replace_eval(stamp, written, -1, 0, 0, stamp_in_zone, (void *)mapping, NULL);
    return as_written("{sql}{end}", stamped ? stamped : written);
}

static bool share_a_column(const Table *table, const Marking *marking)
{
    for (unsigned i = 0; i < table->columns->len; i++) {
        const TableColumn *column = table->columns->pdata[i];
        if (user_sql_mentions(marking->condition, column) && user_sql_mentions(marking->set_published, column))
            return true;
    }
    return false;
}

static bool resolve_marks(Marking *marking, Db *db, const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    const char *pending_when = given(table, "pending_when"), *set_published = given(table, "set_published");
    const TableColumn *column = marking->published;
    marking->is_users_own = pending_when || set_published;
    if (column && !(pending_when && set_published) && !check_published_column(table, column, error))
        return false;
    if (pending_when || column)
        marking->condition = pending_when ? as_written("({sql}{end})", pending_when) : unset_condition(column);
    if (set_published || column)
        marking->set_published =
            set_published ? users_assignments(mapping, set_published) : setting_assignment(column, &mapping->zone);
    if (!marking->condition)
        return !set_published || section_fail(table->section, "set_published", error,
                                              "add the line `pending_when = CONDITION`, to say which rows are not set");
    /* coalesce hides the condition from the planner. Its statistics usually say that no row is pending, and it would
     * then look for each row by reading all of some other partial index, such as the old worker's. */
    marking->predicate = g_strdup_printf("coalesce(%s, false)", marking->condition);
    if (!(marking->pending = user_sql_condition(db, table, "pending_when", marking->predicate, error)))
        return false;
    return !marking->set_published || share_a_column(table, marking) ||
           section_fail(table->section, set_published ? "set_published" : "pending_when", error,
                        "a row would still be pending after `%s`; add or correct the line `set_published = ...`, so "
                        "that it changes a column of %s",
                        marking->set_published, marking->condition);
}

static void add_assignment(GString *sql, const TableColumn *column, const char *value)
{
    if (column)
        g_string_append_printf(sql, "%s%s = %s", sql->len ? ", " : "", column->quoted, value);
}

static char *failure_assignments(const Marking *marking, const Zone *zone)
{
    const TableColumn *retry = marking->next_attempt_at;
    g_autofree char *next_attempt = retry ? column_time_write_sql(retry, "outboxd_next_attempt_at", zone) : NULL;
    const TableColumn *last_error = marking->last_error;
    g_autofree char *message = g_strdup_printf(
        "left(%s, %d)", last_error && last_error->not_null ? "coalesce(outboxd_error, '')" : "outboxd_error",
        last_error && last_error->most_characters ? (int)last_error->most_characters : INT32_MAX);
    GString *sql = g_string_new(NULL);
    add_assignment(sql, marking->attempts, "least(outboxd_attempts, 32767)");
    add_assignment(sql, retry, next_attempt);
    add_assignment(sql, marking->last_error, message);
    return g_string_free(sql, sql->len == 0);
}

/* Not pending is not enough: a status may also say failed, or cancelled. */
static char *published_condition(const Marking *marking, Db *db, const Table *table, bool stamped, GError **error)
{
    const char *published_when = given(table, "published_when");
    if (published_when)
        return user_sql_condition(db, table, "published_when", published_when, error);
    if (stamped || !given(table, "pending_when"))
        return g_strdup("true");
    section_fail(table->section, "keep_delivered", error,
                 "rows may stop being pending in other ways than `%s`; add the line `published_when = CONDITION`, to "
                 "say which may be deleted",
                 marking->set_published);
    return NULL;
}

static bool resolve_cleanup(Marking *marking, Db *db, const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    int64_t keep_ms = section_number(table->section, "keep_delivered");
    if (keep_ms >= FOREVER_MS || !section_find(table->section, "keep_delivered"))
        return true;
    if (!marking->set_published)
        return keep_ms == 0 || section_fail(table->section, "keep_delivered", error,
                                            "%s has no published column, so its delivered rows are deleted at once; "
                                            "move this line to the [transport] section, which keeps copies",
                                            table->name);
    const TableColumn *column = marking->published;
    bool stamped = column && column->kind == COLUMN_TIME && user_sql_mentions(marking->set_published, column);
    g_autofree char *stamp = stamped ? g_strconcat("e.", column->quoted, NULL) : NULL;
    g_autofree char *since =
        stamped ? column_time_read_sql(column, stamp, &mapping->zone) : g_strdup(mapping->sql.created_at);
    if (!since && keep_ms > 0)
        return section_fail(table->section, "keep_delivered", error,
                            "no column of %s tells a row's age; add the line `created_column = COLUMN`", table->name);
    g_autofree char *published = published_condition(marking, db, table, stamped, error);
    if (!published)
        return false;
    marking->expired = g_strdup_printf("(%s IS NOT TRUE AND %s AND now() >= %s + interval '%" G_GINT64_FORMAT " ms')",
                                       marking->pending, published, since ? since : "now()", keep_ms);
    return true;
}

static bool find_published(Marking *marking, const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    /* With both fragments given, the column only dates rows for the cleanup, and two candidates do no harm. */
    if (given(table, "pending_when") && given(table, "set_published") &&
        !section_find(table->section, published_role.key)) {
        table_find_column(table, &published_role, &marking->published, NULL);
        return true;
    }
    if (!table_find_column(table, &published_role, &marking->published, error))
        return false;
    /* A captured table's marks count only once, for the rows that it has when capture begins. */
    if (outbox_is_captured(table->section))
        return true;
    RoleTerms terms = {.role = &published_role,
                       .is_named = section_find(table->section, published_role.key) != NULL,
                       .without = "published_column =",
                       .if_without = ", which has every row sent and then deleted"};
    return column_record_review(mapping->record, &terms, &marking->published, error);
}

static bool has_a_part(const Marking *marking, const Table *table, const TableColumn *column)
{
    const char *const fragments[] = {marking->condition, marking->set_published, marking->set_failure, marking->expired,
                                     given(table, "order_column")};
    for (size_t i = 0; i < G_N_ELEMENTS(fragments); i++) {
        if (fragments[i] && user_sql_mentions(fragments[i], column))
            return true;
    }
    return column->sequence_rises; /* It orders the events, or could. */
}

static char *describe_ignored(const Marking *marking, const Mapping *mapping)
{
    g_autoptr(GPtrArray) used = g_ptr_array_copy(mapping->used, NULL, NULL);
    for (unsigned i = 0; i < mapping->table->columns->len; i++) {
        if (has_a_part(marking, mapping->table, mapping->table->columns->pdata[i]))
            g_ptr_array_add(used, mapping->table->columns->pdata[i]);
    }
    GString *text = g_string_new(NULL);
    mapping_describe_ignored(mapping, used, text);
    return g_string_free(text, false);
}

bool marking_resolve(Marking *marking, Db *db, const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    const TableColumn *retry = mapping->next_attempt_at;
    *marking = (Marking){.next_attempt_at = retry && retry->kind == COLUMN_TIME ? retry : NULL};
    table_find_column(table, &attempts_role, &marking->attempts, NULL);
    table_find_column(table, &last_error_role, &marking->last_error, NULL);
    marking->set_failure = failure_assignments(marking, &mapping->zone);
    if (!find_published(marking, mapping, error) || !refuse_to_guess(marking, mapping, error) ||
        !resolve_marks(marking, db, mapping, error) || !resolve_cleanup(marking, db, mapping, error))
        return false;
    marking->ignored = describe_ignored(marking, mapping);
    return true;
}

void marking_clear(Marking *marking)
{
    g_free(marking->condition);
    g_free(marking->predicate);
    g_free(marking->pending);
    g_free(marking->set_published);
    g_free(marking->set_failure);
    g_free(marking->expired);
    g_free(marking->ignored);
}

void marking_describe(const Marking *marking, const Section *section, GString *text)
{
    g_string_append_printf(text, "pending: %s\n", marking->condition ? marking->condition : "every row");
    if (marking->set_published)
        g_string_append_printf(text, "on delivery: SET %s\nkeep_delivered: %s\n", marking->set_published,
                               section_text(section, "keep_delivered"));
    else
        g_string_append(text, "on delivery: the row is deleted\n");
    column_describe(marking->attempts, "attempts", text);
    column_describe(marking->last_error, "last error", text);
    g_string_append(text, marking->ignored);
}

bool mappings_record(Db *db, const Config *config, GError **error)
{
    for (unsigned i = 0; i < config->outboxes->len; i++) {
        const Section *section = config->outboxes->pdata[i];
        g_autoptr(Mapping) mapping = mapping_resolve(db, config, section, error);
        Marking marking = {0};
        bool resolved = mapping && (outbox_is_captured(section) || marking_resolve(&marking, db, mapping, error));
        marking_clear(&marking);
        if (!resolved || !column_record_write(mapping->record, db, error))
            return false;
    }
    return true;
}
