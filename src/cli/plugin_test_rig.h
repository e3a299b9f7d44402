/* A host that trusts nothing, for one check in a process of its own. At the first broken rule it fills in the
 * report and ends the process. */
#pragma once

#include "base/clock.h"
#include "config/section.h"

#include <stdatomic.h>

/* Every payload starts with this, so that it can be spotted where it must not be. */
#define PAYLOAD_MARK "plugin-test-payload"

typedef struct {
    const struct outboxd_plugin *plugin;
    const outboxd_host *host; /* The relay's own: it serves options and templates. */
    const Section *section;
    const char *topic;
} Subject;

typedef enum {
    OUTCOME_UNFINISHED,
    OUTCOME_PASSED,
    OUTCOME_SKIPPED,
    OUTCOME_FAILED,
} Outcome;

/* Shared with the parent process, which watches the deadline. */
typedef struct {
    _Atomic(const char *) callback; /* The one that is running, or NULL. */
    _Atomic(Micros) deadline;
    Outcome outcome;
    char remark[500];
    char last_failure[300];                  /* The summary of the last event that was not confirmed. */
    unsigned verdicts[OUTBOXD_RETURNED + 1]; /* Counts. */
} Report;

typedef struct {
    outboxd_host host; /* First, so that a plugin's pointer leads back here. */
    const Subject *subject;
    Report *report;
    void *state; /* NULL while closed. */
    GThread *thread;
    char *open_failure;
    /* Each event gets pages of its own, which become unreadable at its verdict. */
    bool guards_events;
    GHashTable *in_flight, *ended; /* Events, to the size of their memory. */
    Micros progressed_at;
} Rig;

void rig_init(Rig *rig, const Subject *subject, Report *report);
void rig_fini(Rig *rig);

/* These two end the check. Only the second returns. */
G_NORETURN void rig_fail(Rig *rig, const char *format, ...) G_GNUC_PRINTF(2, 3);
void rig_conclude(Rig *rig, Outcome outcome, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* False, with `open_failure` set, if the plugin declines in due form. */
bool rig_open(Rig *rig);
/* Waits for room, then sends a copy. Its id, topic and time are filled in. */
void rig_send(Rig *rig, outboxd_event event);
void rig_await_verdicts(Rig *rig);
/* These two do nothing if the plugin lacks the callback. */
void rig_poll(Rig *rig, int timeout_ms);
void rig_interrupt(Rig *rig);
void rig_close(Rig *rig);
