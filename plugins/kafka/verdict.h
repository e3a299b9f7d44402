/* Turns librdkafka's reports and errors into verdicts.
 *
 * An event that `follows` another is never charged: it is handed back, and judged when it is first in its run. */
#pragma once

#include "producer.h"
#include "suspicion.h"

void verdict_return(const outboxd_host *host, const outboxd_event *event);

/* For an event that this error is about, and no batch-mate. */
void verdict_charge(const outboxd_host *host, const outboxd_event *event, rd_kafka_resp_err_t error,
                    bool may_have_arrived);

/* For each event of a delivery report from `source`. */
void verdict_on_batch(const outboxd_host *host, Producer *source, Suspicion *suspects, rd_kafka_event_t *batch);
