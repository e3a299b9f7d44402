#ifndef KAFKA_RECEIVER_H
#define KAFKA_RECEIVER_H

#include <outboxd/plugin.h>

extern const outboxd_receiver kafka_receiver;

#endif
