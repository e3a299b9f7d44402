#pragma once

#include <outboxd/plugin.h>

extern const outboxd_receiver kafka_receiver;
