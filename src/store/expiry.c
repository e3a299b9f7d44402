#include "store/expiry.h"

#include "base/log.h"
#include "core/cursor.h"
#include "store/dead_letters.h"
#include "store/routing.h"
#include "store/sql_text.h"

enum {
    ROWS_A_STEP = 5000
};

bool expire_delivered(const Desk *desk, const TransportConfig *transport, bool *more, GError **error)
{
    ArrayParam names = array_param_new(ARRAY_TEXT);
    for (unsigned i = 0; i < desk->config->transports->len; i++) {
        const char *name = ((TransportConfig *)desk->config->transports->pdata[i])->section->name;
        array_param_add(&names, name, strlen(name));
    }
    g_auto(Params) params = {0};
    params_add_text(&params, transport->section->name);
    params_add_int(&params, section_number(transport->section, "keep_delivered"));
    params_add_int(&params, ROWS_A_STEP);
    params_add_array(&params, &names);
    g_autofree char *routed = routing_condition(desk->config, transport, "topic");
    g_autofree char *sql = sql_fill(sql_expire_delivered, NULL, "routed", routed, NULL);
    g_autoptr(PGresult) row = db_query(desk->db, sql, &params, error);
    *more = row && result_int(row, 0, 0, 0) == ROWS_A_STEP;
    return row != NULL;
}

bool expire_dead_letters(const Desk *desk, const TransportConfig *transport, bool *more, GError **error)
{
    const Section *section = transport->section;
    Selection old = {.transport = section->name, .older_than_ms = section_number(section, "dead_letter_retention")};
    *more = false;
    for (unsigned i = 0; i < desk->outboxes->len; i++) {
        const Outbox *outbox = desk->outboxes->pdata[i];
        DeadLetterWalk walk = {DEAD_LETTER_DISCARD, .after = SEQ_START};
        if (!dead_letters_step(desk, outbox, &old, &walk, error))
            return outbox_explain_failure(outbox, error);
        *more |= !walk.finished;
        if (walk.done)
            log_warning(&(LogFields){.outbox = outbox->name, .transport = section->name},
                        "dead letters discarded after dead_letter_retention: %lld; see `outboxd history`",
                        (long long)walk.done);
    }
    return true;
}
