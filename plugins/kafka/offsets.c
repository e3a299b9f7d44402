#include "offsets.h"

#include <inttypes.h>
#include <string.h>

enum {
    NO_OFFSET = -1
};

typedef struct Progress {
    char *topic;
    int32_t partition;
    int64_t committed; /* As we last saw it or set it, or NO_OFFSET. */
    int64_t next;      /* The offset of the record that we expect, or NO_OFFSET. */
    bool is_assigned;
} Progress;

static guint hash_progress(const void *data)
{
    const Progress *progress = data;
    return g_str_hash(progress->topic) + (guint)progress->partition;
}

static gboolean is_same_partition(const void *left, const void *right)
{
    const Progress *first = left;
    const Progress *second = right;
    return first->partition == second->partition && strcmp(first->topic, second->topic) == 0;
}

static void free_progress(void *data)
{
    g_free(((Progress *)data)->topic);
    g_free(data);
}

void offsets_init(Offsets *self, const outboxd_host *host, rd_kafka_t *client)
{
    *self = (Offsets){host, client, g_hash_table_new_full(hash_progress, is_same_partition, free_progress, NULL), NULL};
}

void offsets_fini(Offsets *self)
{
    g_hash_table_unref(self->partitions);
}

static Progress *progress_of(Offsets *self, const char *topic, int32_t partition)
{
    Progress wanted = {(char *)topic, partition, NO_OFFSET, NO_OFFSET, false};
    if (self->last && is_same_partition(self->last, &wanted))
        return self->last;
    self->last = g_hash_table_lookup(self->partitions, &wanted);
    if (!self->last) {
        wanted.topic = g_strdup(topic);
        self->last = g_memdup2(&wanted, sizeof wanted);
        g_hash_table_add(self->partitions, self->last);
    }
    return self->last;
}

static Progress *progress_of_record(Offsets *self, const rd_kafka_message_t *record)
{
    return progress_of(self, rd_kafka_topic_name(record->rkt), record->partition);
}

bool offsets_track(Offsets *self, const rd_kafka_message_t *record)
{
    guint known = g_hash_table_size(self->partitions);
    progress_of_record(self, record);
    return g_hash_table_size(self->partitions) == known;
}

/* The caller frees the list. */
static rd_kafka_topic_partition_list_t *list_partitions(Offsets *self)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    GHashTableIter each;
    g_hash_table_iter_init(&each, self->partitions);
    for (void *data; g_hash_table_iter_next(&each, &data, NULL);)
        rd_kafka_topic_partition_list_add(list, ((Progress *)data)->topic, ((Progress *)data)->partition);
    return list;
}

/* ---- Verifying ---- */

static void clear_assigned(void *progress, void *value G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    ((Progress *)progress)->is_assigned = false;
}

static void note_assignment(Offsets *self)
{
    g_hash_table_foreach(self->partitions, clear_assigned, NULL);
    rd_kafka_topic_partition_list_t *assigned = NULL;
    if (rd_kafka_assignment(self->client, &assigned))
        return;
    for (int i = 0; i < assigned->cnt; i++)
        progress_of(self, assigned->elems[i].topic, assigned->elems[i].partition)->is_assigned = true;
    rd_kafka_topic_partition_list_destroy(assigned);
}

static OffsetsState compare(Offsets *self, const rd_kafka_topic_partition_t *answer, char problem[TEXT_BYTES])
{
    Progress *progress = progress_of(self, answer->topic, answer->partition);
    if (answer->err && answer->err != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
        g_snprintf(problem, TEXT_BYTES, "cannot read the group's offset for topic %s: %s", answer->topic,
                   rd_kafka_err2str(answer->err));
        return OFFSETS_UNKNOWN;
    }
    if (answer->offset < 0 && progress->committed != NO_OFFSET) {
        g_snprintf(problem, TEXT_BYTES,
                   "the group's offset for topic %s has vanished, as it does when a topic is deleted; a new topic of "
                   "that name is read from its start",
                   answer->topic);
        return OFFSETS_VANISHED;
    }
    if (answer->offset >= 0 && answer->offset != progress->committed) {
        progress->committed = answer->offset;
        progress->next = MAX(progress->next, answer->offset);
    }
    return OFFSETS_VALID;
}

OffsetsState offsets_verify(Offsets *self, int timeout_ms, char problem[TEXT_BYTES])
{
    note_assignment(self);
    rd_kafka_topic_partition_list_t *list = list_partitions(self);
    rd_kafka_resp_err_t error = list->cnt > 0 ? rd_kafka_committed(self->client, list, timeout_ms) : 0;
    OffsetsState state = error ? OFFSETS_UNKNOWN : OFFSETS_VALID;
    if (error)
        g_snprintf(problem, TEXT_BYTES, "cannot read the group's offsets: %s", rd_kafka_err2str(error));
    for (int i = 0; i < list->cnt && state == OFFSETS_VALID; i++)
        state = compare(self, &list->elems[i], problem);
    rd_kafka_topic_partition_list_destroy(list);
    return state;
}

/* ---- Gaps ---- */

/* From what the last fetch said, with no request. */
static int64_t oldest_offset(const Offsets *self, const Progress *progress)
{
    int64_t oldest = NO_OFFSET;
    int64_t end = NO_OFFSET;
    rd_kafka_get_watermark_offsets(self->client, progress->topic, progress->partition, &oldest, &end);
    return oldest;
}

static bool store_gap(const Offsets *self, Progress *progress, int64_t oldest)
{
    g_autofree char *id =
        g_strdup_printf("kafka-gap:%s:%" PRId32 ":%" PRId64, progress->topic, progress->partition, progress->next);
    g_autofree char *defect = g_strdup_printf(
        "offsets %" PRId64 " to %" PRId64 " of topic %s, partition %" PRId32 ", were deleted before they were read; "
        "have their producer send them again, raise the topic's retention, then discard this notice",
        progress->next, oldest - 1, progress->topic, progress->partition);
    const outboxd_message notice = {.id = {id, strlen(id)}, .payload = {"", 0}, .defect = defect};
    if (!self->host->store(self->host, &notice, 1))
        return false;
    self->host->log(self->host, OUTBOXD_LOG_ERROR, "%s", defect);
    progress->next = oldest;
    return true;
}

/* ---- Committing ---- */

static void add_to_commit(rd_kafka_topic_partition_list_t *commit, Progress *progress)
{
    rd_kafka_topic_partition_list_add(commit, progress->topic, progress->partition)->offset = progress->next;
    progress->committed = progress->next;
}

/* Frees the list. It does not wait: the next verification follows on the same connection, and shows the outcome. */
static void send_commit(const Offsets *self, rd_kafka_topic_partition_list_t *commit)
{
    const int without_waiting = 1;
    if (commit->cnt > 0)
        rd_kafka_commit(self->client, commit, without_waiting);
    rd_kafka_topic_partition_list_destroy(commit);
}

bool offsets_advance(Offsets *self, const rd_kafka_message_t *record)
{
    Progress *progress = progress_of_record(self, record);
    if (progress->committed == NO_OFFSET && progress->is_assigned) {
        /* Only an offset that is there can vanish. */
        rd_kafka_topic_partition_list_t *commit = rd_kafka_topic_partition_list_new(1);
        progress->next = record->offset;
        add_to_commit(commit, progress);
        send_commit(self, commit);
    }
    /* Compaction and transactions also leave offsets out, but they do not move the partition's start. */
    if (progress->next != NO_OFFSET && record->offset > progress->next) {
        int64_t oldest = oldest_offset(self, progress);
        if (oldest > progress->next && oldest <= record->offset && !store_gap(self, progress, oldest))
            return false;
    }
    progress->next = record->offset + 1;
    return true;
}

static gboolean is_unassigned(void *progress, void *value G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    return !((Progress *)progress)->is_assigned;
}

void offsets_commit(Offsets *self, bool caught_up)
{
    self->last = NULL;
    g_hash_table_foreach_remove(self->partitions, is_unassigned, NULL);
    rd_kafka_topic_partition_list_t *positions = list_partitions(self);
    rd_kafka_topic_partition_list_t *commit = rd_kafka_topic_partition_list_new(1);
    rd_kafka_position(self->client, positions);
    for (int i = 0; i < positions->cnt; i++) {
        Progress *progress = progress_of(self, positions->elems[i].topic, positions->elems[i].partition);
        /* The position is also past the marker that ends a transaction, which must not look like a gap later. */
        progress->next = MAX(progress->next, positions->elems[i].offset);
        if (progress->next != progress->committed)
            add_to_commit(commit, progress);
    }
    send_commit(self, commit);
    for (int i = 0; caught_up && i < positions->cnt; i++) {
        Progress *progress = progress_of(self, positions->elems[i].topic, positions->elems[i].partition);
        int64_t oldest = oldest_offset(self, progress);
        if (progress->next != NO_OFFSET && oldest > progress->next && !store_gap(self, progress, oldest))
            break;
    }
    rd_kafka_topic_partition_list_destroy(positions);
}
