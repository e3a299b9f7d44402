/* A new slot comes with a snapshot that shows exactly the rows which it will not stream. They are spooled in the
 * transaction that sets the first position, so an interrupted beginning leaves a row with none, and is done again.
 * The ordinary connection is closed during each wait: it may be a pooler's, whose idle timeouts cannot be lifted. */
#include "store/slot.h"

#include "store/marking.h"
#include "store/sql_text.h"

#define DROP_SLOT "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1"

static const Section *section_of(const Capture *capture)
{
    return capture->mapping->table->section;
}

static bool execute(Db *db, const Capture *capture, const char *sql, const Params *params, GError **error)
{
    g_autoptr(PGresult) result = capture_query(db, capture, sql, params, error);
    return result != NULL;
}

/* Returns how many rows the table has, counting to 1, or -1. */
static int count_to_one(Db *db, const Capture *capture, GError **error)
{
    g_autoptr(PGresult) rows = capture_query(db, capture, "SELECT FROM {table} LIMIT 1", NULL, error);
    return rows ? PQntuples(rows) : -1;
}

/* Rows that an earlier relay marked as delivered are no events any more. */
static char *pending_condition(Db *db, const Capture *capture, GError **error)
{
    int rows = count_to_one(db, capture, error);
    Marking marking = {0};
    bool known = rows == 0 || (rows > 0 && marking_resolve(&marking, db, capture->mapping, error));
    char *condition = known ? g_strdup(marking.pending ? marking.pending : "true") : NULL;
    marking_clear(&marking);
    return condition;
}

/* Ends with a comma, unless it is empty. */
static char *leading_order(const Mapping *mapping, GError **error)
{
    const Table *table = mapping->table;
    const char *given = section_text(table->section, "order_column");
    const TableColumn *found = NULL;
    if (given && *given && !(found = table_require_column(table, "order_column", given, error)))
        return NULL;
    for (unsigned i = 0; i < table->columns->len && !found; i++) {
        const TableColumn *column = table->columns->pdata[i];
        found = column->sequence && column->sequence_rises ? column : NULL;
    }
    found = found ? found : mapping->created_at;
    return found ? g_strdup_printf("e.%s,", found->quoted) : g_strdup("");
}

static const char *or_null(const char *sql)
{
    return sql ? sql : "NULL";
}

/* The statement that spools the existing rows. It is empty if they are to be skipped. */
static char *existing_rows_sql(Db *db, const Capture *capture, GError **error)
{
    const Mapping *mapping = capture->mapping;
    if (g_str_equal(section_text(section_of(capture), "existing_rows"), "skip"))
        return g_strdup("");
    g_autofree char *pending = pending_condition(db, capture, error);
    g_autofree char *order = pending ? leading_order(mapping, error) : NULL;
    if (!order)
        return NULL;
    return sql_fill(sql_capture_existing, capture->fragments, "uuid",
                    mapping->sql.uuid ? mapping->sql.uuid : "NULL::uuid", "foreign_id",
                    or_null(mapping->sql.foreign_id), "topic", mapping->sql.topic, "key", or_null(mapping->sql.key),
                    "type", or_null(mapping->sql.type), "payload", or_null(mapping->sql.payload), "payload_bytes",
                    or_null(mapping->sql.payload_bytes), "headers", or_null(mapping->sql.headers), "created_at",
                    or_null(mapping->sql.created_at), "key_is_hex", or_null(mapping->sql.key_is_hex), "due_at",
                    or_null(mapping->sql.due_at), "pending", pending, "order", order, NULL);
}

/* In the transaction that is open, which it commits. */
static bool spool_existing(Db *db, const Capture *capture, const char *existing, const char *position, GError **error)
{
    if (!db_script(db, existing, error))
        return false;
    g_autoptr(PGresult) rewritten = *existing ? capture_query(db, capture, sql_capture_rewritten, NULL, error) : NULL;
    if (PQntuples(rewritten))
        return fail(error, ERROR_BUSY,
                    "[outbox %s]: %s was rewritten while its slot was created; run `outboxd init` again", capture->name,
                    capture->mapping->table->name);
    return (rewritten || !*existing) && execute(db, capture, sql_capture_register, TEXT_PARAMS(position), error) &&
           db_commit(db, error);
}

static bool create_slot(Db *db, Db *wire, const Capture *capture, GError **error)
{
    g_autofree char *existing = existing_rows_sql(db, capture, error);
    if (!existing || !db_execute(db, DROP_SLOT, TEXT_PARAMS(capture->slot), error) ||
        !execute(db, capture, sql_capture_register, TEXT_PARAMS(NULL), error))
        return false;
    db_disconnect(db);
    g_autofree char *command =
        g_strdup_printf("CREATE_REPLICATION_SLOT \"%s\" LOGICAL pgoutput EXPORT_SNAPSHOT", capture->slot);
    g_autoptr(PGresult) slot = db_ask(wire, command, error);
    return slot && db_begin_at_snapshot(db, result_text(slot, 0, 2), error) &&
           spool_existing(db, capture, existing, result_text(slot, 0, 1), error);
}

/* Nothing tells which of the table's rows the slot's last reader has sent, so the user must say. */
static bool take_over_slot(Db *db, const Capture *capture, const CaptureState *state, GError **error)
{
    bool is_told = section_find(section_of(capture), "existing_rows") != NULL;
    int rows = is_told ? 0 : count_to_one(db, capture, error);
    if (rows < 0)
        return false;
    if (rows > 0)
        return fail(error, ERROR_SCHEMA,
                    "[outbox %s]: the slot %s was made by another program; add `existing_rows = skip` to go on where "
                    "that stopped, or `existing_rows = send` to send all the table's rows first",
                    capture->name, capture->slot);
    if (state->reader)
        return true;
    g_autofree char *position = g_strdup_printf(LSN_FORMAT, LSN_PARTS(state->confirmed));
    g_autofree char *existing = is_told ? existing_rows_sql(db, capture, error) : g_strdup("");
    return existing && db_begin(db, error) && spool_existing(db, capture, existing, position, error);
}

static bool begin_alone(Db *db, Db *wire, const Capture *capture, CaptureState *state, GError **error)
{
    g_autofree char *lock =
        sql_fill("SELECT pg_advisory_lock(hashtextextended({slot}, 1869968482))", capture->fragments, NULL);
    db_disconnect(db);
    if (!capture_prepare_wire(wire, error) || !db_script(wire, lock, error) ||
        !capture_inspect(db, capture, state, error))
        return false;
    if (state->position)
        return true;
    bool is_foreign = state->has_slot && !state->is_registered;
    return (is_foreign ? take_over_slot(db, capture, state, error) : create_slot(db, wire, capture, error)) &&
           capture_inspect(db, capture, state, error) &&
           (state->reader || slot_enable_failover(wire, capture, state, error));
}

bool slot_begin(Db *db, Db *wire, const Capture *capture, CaptureState *state, GError **error)
{
    if (!capture_inspect(db, capture, state, error))
        return false;
    if (state->position)
        return true;
    bool succeeded = begin_alone(db, wire, capture, state, error);
    db_disconnect(wire);
    return db_leave(db, succeeded);
}

bool slot_enable_failover(Db *wire, const Capture *capture, const CaptureState *state, GError **error)
{
    g_autofree char *command = g_strdup_printf("ALTER_REPLICATION_SLOT \"%s\" (FAILOVER true)", capture->slot);
    return !state->lacks_failover || db_script(wire, command, error);
}

bool slot_remove(Db *db, const char *slot, GError **error)
{
    return db_execute(db, DROP_SLOT " AND database = current_database()", TEXT_PARAMS(slot), error) &&
           db_execute(db, "DELETE FROM outboxd.capture WHERE slot = $1", TEXT_PARAMS(slot), error);
}
