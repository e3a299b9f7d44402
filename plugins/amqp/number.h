/* A JSON number as an AMQP field. */
#pragma once

#include "rabbitmq.h"

/* An integer, or else a double. A string, which borrows `text`, if either would change the number. */
amqp_field_value_t number_to_field(const char *text);
