/* Whether an outbox's table is still the one that relays knew. A migration may alter it, put another in its place, or
 * set its sequence back, while relays run or while none does. Each check fails with ERROR_TABLE, and says what to do.
 */
#pragma once

#include "store/outbox.h"

/* For an adopted table. */
bool continuity_read_layout(Db *db, const Outbox *outbox, Layout *layout, GError **error);
/* The statement that asks for that, with its semicolon. It is empty for outboxd.outbox. */
char *continuity_layout_sql(const Outbox *outbox);
/* Judges its result: fails if the outbox's expressions may not fit the table any more. Sets `*columns`; see Layout. */
bool continuity_check_layout(const Outbox *outbox, const PGresult *row, int64_t *columns, GError **error);
/* Asks and judges. */
bool continuity_check_unchanged(Db *db, const Outbox *outbox, GError **error);

/* Fails if pending events were left in a table that was the outbox, or a partition of it. */
bool continuity_check_former_tables(Db *db, const Outbox *outbox, GError **error);
/* Before reading afresh: the checks above. It also notices a restore or a rename, and records the tables as they are.
 */
bool continuity_check_start(Db *db, const Outbox *outbox, GError **error);
/* Fails if the numbers no longer tell the order of a key's events. While `*has_rows_ahead`, any new row can do that. */
bool continuity_check_numbers(Db *db, const Outbox *outbox, bool is_first, bool *has_rows_ahead, GError **error);
