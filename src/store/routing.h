/* Which transport an event belongs to, as SQL. `topic` is an expression of type text. */
#pragma once

#include "config/config.h"

/* A condition: the topic matches `glob`. */
char *routing_matches(const char *topic, const char *glob);
/* A condition: the event goes to `transport`, or to none if that is NULL. */
char *routing_condition(const Config *config, const TransportConfig *transport, const char *topic);
/* An expression: the transport's name, or NULL. */
char *routing_transport_name(const Config *config, const char *topic);
