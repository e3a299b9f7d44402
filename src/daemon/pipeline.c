#include "daemon/pipeline.h"

#include "daemon/capturer.h"
#include "daemon/census.h"
#include "daemon/doorbell.h"
#include "daemon/drain.h"
#include "daemon/retention.h"
#include "daemon/sweeper.h"
#include "daemon/transport.h"
#include "daemon/upkeep.h"

#define DATABASE_ERROR_SHOWN_FOR (5 * SECOND)

#define FOR_EACH_PART(part, pipeline)                                                                                  \
    for (unsigned index = 0; index < (pipeline)->parts->len && ((part) = (pipeline)->parts->pdata[index]); index++)

/* Secrets are left out, and ${...} stands as it is written, since both may differ from host to host. */
static void add_digest(json_t *digests, const Section *section, unsigned place)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%u", place);
    for (unsigned i = 0; i < section->settings->len; i++) {
        const Setting *setting = section->settings->pdata[i];
        if (!(setting->option->flags & OUTBOXD_SECRET))
            g_string_append_printf(text, "\n%s=%s", setting->public.name, setting->written);
    }
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text->str, -1);
    g_autofree char *title = g_strjoin(" ", section->kind, section->name, NULL);
    json_object_set_new(digests, title, json_stringn(digest, 8));
}

static json_t *digest_sections(const Config *config)
{
    json_t *digests = json_object();
    for (unsigned i = 0; i < config->transports->len; i++)
        add_digest(digests, ((TransportConfig *)config->transports->pdata[i])->section, i);
    for (unsigned i = 0; i < config->outboxes->len; i++)
        add_digest(digests, config->outboxes->pdata[i], 0);
    return digests;
}

Pipeline *pipeline_start(uv_loop_t *loop, Setup *setup, const Mandate *mandate, Meters *meters, json_t *throttles,
                         bool draining)
{
    Pipeline *pipeline = g_new(Pipeline, 1);
    *pipeline = (Pipeline){loop,
                           setup,
                           mandate,
                           meters,
                           throttles,
                           draining,
                           .sections = digest_sections(setup->config),
                           .parts = g_ptr_array_new(),
                           .feeds = g_ptr_array_new()};
    pipeline->chores = pipeline_start_db_worker(pipeline, "chores");
    for (unsigned i = 0; i < setup->transports->len; i++)
        g_ptr_array_add(pipeline->parts, transport_start(pipeline, setup->transports->pdata[i]));
    for (unsigned i = 0; i < pipeline->feeds->len; i++)
        sweeper_start(pipeline, pipeline->feeds->pdata[i]);
    upkeep_start(pipeline);
    for (unsigned i = 0; i < setup->captures->len; i++)
        g_ptr_array_add(pipeline->parts, capturer_start(pipeline, setup->captures->pdata[i]));
    retention_start(pipeline);
    if (section_find(setup->config->daemon, "listen"))
        g_ptr_array_add(pipeline->parts, census_start(pipeline));
    if (draining)
        drain_start(pipeline);
    else if (pipeline->feeds->len)
        g_ptr_array_add(pipeline->parts, doorbell_start(pipeline));
    return pipeline;
}

Micros pipeline_step(Pipeline *pipeline, Micros now)
{
    Micros deadline = NEVER;
    Part *part;
    FOR_EACH_PART (part, pipeline) {
        Micros due = part->type->step ? part->type->step(part, now) : NEVER;
        deadline = MIN(deadline, due);
    }
    return deadline;
}

bool pipeline_has_handed_over(const Pipeline *pipeline)
{
    const Part *part;
    FOR_EACH_PART (part, pipeline) {
        if (part->type->has_handed_over && !part->type->has_handed_over(part))
            return false;
    }
    return true;
}

bool pipeline_is_idle(const Pipeline *pipeline)
{
    const Part *part;
    FOR_EACH_PART (part, pipeline) {
        if (part->type->is_idle && !part->type->is_idle(part))
            return false;
    }
    return true;
}

bool pipeline_has_stopped_outbox(const Pipeline *pipeline)
{
    for (unsigned i = 0; i < pipeline->feeds->len; i++) {
        if (((const Feed *)pipeline->feeds->pdata[i])->stopped_by)
            return true;
    }
    return false;
}

void pipeline_cancel(Pipeline *pipeline)
{
    Part *part;
    FOR_EACH_PART (part, pipeline) {
        if (part->type->cancel)
            part->type->cancel(part);
    }
}

void pipeline_report(const Pipeline *pipeline, json_t *report, Micros now)
{
    if (pipeline->database_error && now < pipeline->database_error_at + DATABASE_ERROR_SHOWN_FOR)
        json_object_set_new(report, "database_error", json_string(pipeline->database_error));
    if (pipeline->reload_error)
        json_object_set_new(report, "reload_error", json_string(pipeline->reload_error));
    if (pipeline->table_error)
        json_object_set_new(report, "table_error", json_string(pipeline->table_error));
    json_object_set_new(report, "outboxes", json_object());
    json_object_set(report, "sections", pipeline->sections);
    const Part *part;
    FOR_EACH_PART (part, pipeline) {
        if (part->type->report)
            part->type->report(part, report, now);
    }
}

void pipeline_stop(Pipeline *pipeline)
{
    pipeline->stopping = true;
    Part *part;
    FOR_EACH_PART (part, pipeline) {
        if (part->type->stop)
            part->type->stop(part);
    }
    db_worker_stop(pipeline->chores);
}

void pipeline_free(Pipeline *pipeline)
{
    Part *part;
    FOR_EACH_PART (part, pipeline) {
        part->type->free(part);
    }
    g_ptr_array_unref(pipeline->parts);
    g_ptr_array_unref(pipeline->feeds);
    setup_free(pipeline->setup);
    g_clear_error(&pipeline->fatal);
    g_free(pipeline->database_error);
    g_free(pipeline->reload_error);
    g_free(pipeline->table_error);
    json_decref(pipeline->sections);
    g_free(pipeline);
}

void pipeline_on_thread_stopped(void *pipeline)
{
    ((Pipeline *)pipeline)->threads--;
}

DbWorker *pipeline_start_db_worker(Pipeline *pipeline, const char *purpose)
{
    Config *config = pipeline->setup->config;
    pipeline->threads++;
    return db_worker_start(pipeline->loop, config, relay_db_options(config, purpose), pipeline_on_thread_stopped,
                           pipeline);
}

void pipeline_report_outbox(const Outbox *outbox, const char *stopped_by, json_t *report)
{
    json_t *outboxes = json_object_get(report, "outboxes");
    if (stopped_by || !json_object_get(outboxes, outbox->name))
        json_object_set_new(outboxes, outbox->name,
                            json_pack("{sb ss*}", "stopped", stopped_by != NULL, "error", stopped_by));
}

void pipeline_on_database_error(Pipeline *pipeline, const LogFields *fields, const GError *error)
{
    /* The heartbeat reports a lost lease. */
    if (pipeline->stopping || pipeline->fatal || error_is(error, ERROR_FENCED))
        return;
    if (error_is(error, ERROR_SCHEMA) || (pipeline->draining && error_is(error, ERROR_DENIED))) {
        pipeline->fatal = g_error_copy(error);
        return;
    }
    if (error_is(error, ERROR_TABLE)) {
        pipeline->suspects_tables = true;
        log_error(fields, "%s", error->message);
        return;
    }
    log_warning(fields, "%s; trying again", error->message);
    g_free(pipeline->database_error);
    pipeline->database_error = g_utf8_make_valid(error->message, -1);
    pipeline->database_error_at = clock_now();
}
