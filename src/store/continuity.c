#include "store/continuity.h"

#include "base/log.h"
#include "store/sql_text.h"

static PGresult *ask(Db *db, const Outbox *outbox, const char *sql, const Params *params, GError **error)
{
    g_autofree char *filled = sql_fill(sql, outbox->fragments, NULL);
    PGresult *result = db_query(db, filled, params, error);
    if (!result)
        outbox_explain_failure(outbox, error);
    return result;
}

/* ---- Columns ---- */

#define LAYOUT_STATEMENT "SELECT * FROM outboxd.layout_of({outbox}, {sequence_name}, {columns});"

char *continuity_layout_sql(const Outbox *outbox)
{
    return sql_fill(outbox->section ? LAYOUT_STATEMENT : "", outbox->fragments, NULL);
}

static Layout layout_in(const PGresult *row)
{
    return (Layout){result_int(row, 0, 0, 0), result_int(row, 0, 1, 0)};
}

bool continuity_read_layout(Db *db, const Outbox *outbox, Layout *layout, GError **error)
{
    g_autoptr(PGresult) row = ask(db, outbox, LAYOUT_STATEMENT, NULL, error);
    if (row)
        *layout = layout_in(row);
    return row != NULL;
}

bool continuity_check_layout(const Outbox *outbox, const PGresult *row, int64_t *columns, GError **error)
{
    *columns = layout_in(row).columns;
    return layout_in(row).essentials == outbox->layout.essentials ||
           outbox_fail(outbox, error, "%s was replaced, or its columns were changed", outbox->table);
}

bool continuity_check_unchanged(Db *db, const Outbox *outbox, GError **error)
{
    if (!outbox->section)
        return true;
    g_autoptr(PGresult) row = ask(db, outbox, LAYOUT_STATEMENT, NULL, error);
    return row && continuity_check_layout(outbox, row, &(int64_t){0}, error);
}

/* ---- Former tables ---- */

/* Whether it has a stranded event. One with other columns than the outbox has cannot be judged, so any row counts. */
static PGresult *find_stranded(Db *db, const Outbox *outbox, const char *former, GError **error)
{
    g_autofree char *sql = sql_fill(sql_stranded, outbox->fragments, "former", former, NULL);
    g_autoptr(GError) cause = NULL;
    PGresult *rows = db_query(db, sql, NULL, &cause);
    if (!error_is(cause, ERROR_SCHEMA)) {
        if (cause)
            g_propagate_error(error, g_steal_pointer(&cause));
        return rows;
    }
    g_autofree char *any_row = g_strdup_printf("SELECT FROM %s LIMIT 1", former);
    return db_query(db, any_row, NULL, error);
}

static bool check_former_table(Db *db, const Outbox *outbox, const PGresult *formers, int row, GError **error)
{
    const char *former = result_text(formers, row, 0);
    bool was_whole = result_bool(formers, row, 1), is_readable = result_bool(formers, row, 2);
    /* Grants are seldom given on partitions, and old ones are detached every day. */
    if (!is_readable && !was_whole) {
        log_warning(
            &(LogFields){.outbox = outbox->name},
            "%s is no longer a part of %s; this role may not read it, so pending events in it would go unnoticed",
            former, outbox->table);
        return true;
    }
    g_autoptr(PGresult) stranded = is_readable ? find_stranded(db, outbox, former, error) : NULL;
    if (is_readable && (!stranded || PQntuples(stranded) == 0))
        return stranded != NULL;
    return outbox_fail(
        outbox, error,
        "%s was %s %s, and may still hold events that were not delivered; give it an [outbox] section "
        "of its own until they are, or, if none is to be sent, run SELECT outboxd.forget_former_tables(%s)",
        former, was_whole ? "replaced by" : "detached from", outbox->table, outbox_fragment(outbox, "outbox"));
}

static bool execute(Db *db, const Outbox *outbox, const char *sql, const Params *params, GError **error)
{
    g_autoptr(PGresult) result = ask(db, outbox, sql, params, error);
    return result != NULL;
}

bool continuity_check_former_tables(Db *db, const Outbox *outbox, GError **error)
{
    g_autoptr(PGresult) formers = ask(db, outbox, sql_former_tables, TEXT_PARAMS(outbox->table), error);
    for (int row = 0; formers && row < PQntuples(formers); row++) {
        if (!check_former_table(db, outbox, formers, row, error))
            return false;
    }
    return formers != NULL;
}

bool continuity_check_start(Db *db, const Outbox *outbox, GError **error)
{
    /* If a migration comes between the check and the record, the next reading must find what it left behind. */
    g_autoptr(PGresult) checked = ask(db, outbox, "SELECT outboxd.family_of({outbox})", NULL, error);
    return checked && continuity_check_unchanged(db, outbox, error) &&
           execute(db, outbox,
                   "SELECT outboxd.notice_restore({outbox}, last_value - (NOT is_called)::integer) FROM {sequence}",
                   NULL, error) &&
           continuity_check_former_tables(db, outbox, error) &&
           execute(db, outbox, "SELECT outboxd.forget_former_tables({outbox}) WHERE outboxd.family_of({outbox}) = $1",
                   TEXT_PARAMS(result_text(checked, 0, 0)), error);
}

/* ---- Numbers ---- */

bool continuity_check_numbers(Db *db, const Outbox *outbox, bool is_first, bool *has_rows_ahead, GError **error)
{
    const char *seeks_twins = is_first && !outbox->has_unique_numbers ? "t" : "f";
    g_autoptr(PGresult) row = ask(db, outbox, sql_numbering, TEXT_PARAMS(seeks_twins), error);
    if (!row)
        return false;
    const char *sequence = outbox_fragment(outbox, "sequence");
    *has_rows_ahead = result_bool(row, 0, 1);
    if (!result_bool(row, 0, 0))
        return outbox_fail(outbox, error,
                           "the sequence %s no longer numbers events in the order in which they are written; run "
                           "ALTER SEQUENCE %s INCREMENT 1 CACHE 1 NO CYCLE",
                           sequence, sequence);
    return !result_bool(row, 0, 2) ||
           outbox_fail(outbox, error,
                       "the sequence %s was set back while events were pending, so newer events would overtake older "
                       "ones; move it past the highest number with setval, and give the newer rows new numbers, as "
                       "\"Migrations\" in existing-tables.md shows",
                       sequence);
}
